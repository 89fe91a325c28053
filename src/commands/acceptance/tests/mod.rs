//! What keeps the check safe beside a production file.

mod patches;
mod report;

use std::io;
use std::path::Path;

use clap::Parser;
use serde_json::{Value as Json, json};

use super::derive::{Source, bystander};
use super::{Args, notice, require_listed_machines};
use crate::terminal::failure::{Exit, Failure};
use butler_spec::{CniName, Draft, Endpoint, Preview, Provider, Spec, Surroundings};

const VIP: &str = "--vip 192.0.2.99";
const SPARE: &str = "\
hostname,mac,ip_address,bmc_ip,disk
s1,02:00:00:00:00:51,192.0.2.51,198.51.100.51,/dev/nvme0n1
";

fn production() -> Json {
    json!({
        "name": "prod",
        "provider": {"proxmox": {
            "endpoint": "pve1", "token": "ops@pve!a=canary", "hosts": ["pve1", "pve2"], "storage": "ceph",
        }},
        "network": {
            "vip": "192.0.2.10", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1",
            "kubeVip": {"services": true},
        },
        "talos": {"version": "v1.11.6", "patches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]},
        "kubernetes": {"certificateNames": ["api.prod.example.net"]},
        "pools": [
            {"name": "main", "role": "control-plane", "memory": "6GiB",
             "addresses": ["192.0.2.11", "192.0.2.12", "192.0.2.13", "192.0.2.14", "192.0.2.15"]},
            {"name": "big", "role": "worker", "count": 40, "cpu": 16, "taints": ["a=b:NoSchedule"]},
        ],
        "addons": [{"name": "dns", "chart": "oci://registry.example.net/external-dns"}],
        "gitops": {
            "url": "https://git.example.net/ops/fleet.git", "token": "git-canary", "path": "clusters/prod",
            "sopsAgeKey": {"file": "age.key"},
            "extraComponents": ["image-reflector-controller", "image-automation-controller"],
        },
        "timeouts": {"talos": "1h"},
    })
}

fn edited(pointer: &str, key: &str, value: Json) -> Json {
    let mut file = production();
    file.pointer_mut(pointer).unwrap()[key] = value;
    file
}

fn metal() -> Json {
    json!({
        "name": "prod",
        "provider": {"metal": {
            "hardware": [{"ipAddress": "192.0.2.11", "mac": "02:00:00:00:00:11"}],
            "bmcUsername": "ops", "bmcPassword": "bmc-canary",
        }},
        "network": {"vip": "192.0.2.10"},
        "pools": [{"name": "cp", "role": "control-plane"}],
    })
}

fn read(text: &str) -> Result<Preview, Failure> {
    let around = Surroundings {
        folder: &Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures"),
        home: None,
        find: &|_, _| Err(std::io::ErrorKind::NotFound.into()),
        read: &|path| match path.to_str() {
            Some("/spare.csv") => Ok(SPARE.into()),
            Some("/moved.csv") => Ok(SPARE.replace("00:51", "00:11").into()),
            Some(_) => std::fs::read(path),
            None => Err(io::ErrorKind::NotFound.into()),
        },
    };
    (Draft::read("butler.yaml", text.as_bytes(), around))
        .and_then(|draft| draft.preview(None))
        .map_err(|errors| Failure::bad_input(errors.shown.join("\n")))
}

fn flags(flags: &str) -> Result<Args, clap::Error> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }
    let words = ["acceptance"].into_iter().chain(flags.split_whitespace());
    Line::try_parse_from(words).map(|line| line.args)
}

struct Derived {
    file: Json,
    spec: Spec,
    bystander: Option<Spec>,
}

fn derive_text(text: &str, options: &str) -> Result<Derived, Failure> {
    let (source, layout) = (
        Source::new(read(text).unwrap())?,
        flags(options).unwrap().layout,
    );
    let resolve = |file: &Json| read(&source.literals.inlined(file).to_string()).map(|it| it.spec);
    let file = source.cluster("accept-1", &layout)?;
    let spec = resolve(&file)?;
    source.check(&spec, &layout)?;
    let bystander = bystander(&file).map(|it| resolve(&it).unwrap());
    Ok(Derived {
        file,
        spec,
        bystander,
    })
}

#[track_caller]
fn derive(file: &Json, options: &str) -> Derived {
    derive_text(&file.to_string(), options).unwrap()
}

#[track_caller]
fn assert_refused(file: &Json, options: &str, phrase: &str) -> String {
    let failure = derive_text(&file.to_string(), options).err().unwrap();
    assert_eq!(failure.exit, Exit::BadInput);
    assert!(failure.cause.contains(phrase), "{}", failure.cause);
    failure.cause
}

fn counts(spec: &Spec) -> Vec<u32> {
    spec.pools.iter().map(|pool| pool.count).collect()
}

#[test]
fn the_provider_the_talos_settings_and_the_sizes_come_from_the_file() {
    let source = read(&production().to_string()).unwrap().spec;
    let Derived { spec, .. } = derive(&production(), VIP);
    assert_eq!(spec.provider, source.provider);
    assert_eq!(
        (spec.talos.version, spec.timeouts),
        (source.talos.version, source.timeouts)
    );
    assert!(spec.talos.patches[0].yaml.contains("vm.swappiness"));
    assert_eq!(
        spec.pools[0].profile.machine.memory,
        source.pools[0].profile.machine.memory
    );
    assert_eq!(spec.pools[1].profile.machine.cpu, 16);
}

#[test]
fn nothing_that_is_productions_own_is_carried_over() {
    let recipient = age::pq::Identity::generate().to_public().to_string();
    let state = json!({"recipients": [recipient], "remote": {"url": "s3://bucket"}});
    let mut preview = read(&edited("", "state", state).to_string()).unwrap();
    preview.spec.talos.secrets = Some(butler_spec::SuppliedSecrets {
        path: "/secrets.yaml".into(),
        yaml: "".into(),
    });
    let layout = flags(VIP).unwrap().layout;
    let file = Source::new(preview)
        .unwrap()
        .cluster("accept-1", &layout)
        .unwrap();
    for text in [file.to_string(), bystander(&file).unwrap().to_string()] {
        let banned =
            "prod 192.0.2.1 secrets state s3: addons sops image-automation services taints canary";
        for word in banned.split(' ') {
            assert!(!text.contains(word), "{word} in {text}");
        }
    }
}

#[test]
fn the_cluster_has_its_own_branch_and_folder_or_no_git() {
    let gitops = derive(&production(), VIP).spec.gitops.unwrap();
    assert_eq!(
        [gitops.branch, gitops.path],
        ["butler-acceptance/accept-1"; 2]
    );
    assert_eq!(
        derive(&production(), &format!("{VIP} --no-git"))
            .spec
            .gitops,
        None
    );
    assert_eq!(derive(&production(), VIP).bystander.unwrap().gitops, None);
}

#[test]
fn a_literal_credential_is_read_from_a_variable() {
    let source = Source::new(read(&production().to_string()).unwrap()).unwrap();
    let Derived { file, .. } = derive(&production(), VIP);
    assert!(file["provider"]["proxmox"]["token"]["env"].is_string());
    let inlined = source.literals.inlined(&file);
    assert_eq!(inlined["provider"]["proxmox"]["token"], "ops@pve!a=canary");
    assert_eq!(inlined["gitops"]["token"], "git-canary");
}

#[test]
fn there_are_at_most_three_control_planes_and_one_worker() {
    assert_eq!(counts(&derive(&production(), VIP).spec), [3, 1]);
    let least = format!("{VIP} --control-planes 1 --workers 0");
    assert_eq!(counts(&derive(&production(), &least).spec), [1]);
    let small = edited("", "pools", json!([{"name": "a", "role": "control-plane"}]));
    assert_eq!(counts(&derive(&small, VIP).spec), [1]);
    assert_eq!(
        counts(&derive(&small, &format!("{VIP} --workers 1")).spec),
        [1, 1]
    );
    for too_many in ["--control-planes 5", "--control-planes 2", "--workers 2"] {
        assert!(flags(too_many).is_err(), "{too_many}");
    }
}

#[test]
fn the_vip_the_endpoint_and_the_addresses_come_only_from_flags() {
    assert_refused(&production(), "", "network.vip");
    let balanced = edited(
        "",
        "network",
        json!({
            "endpoint": "lb.example.net", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1",
        }),
    );
    assert_refused(&balanced, "", "network.vip");
    let endpoint = derive(&balanced, "--endpoint test.example.net")
        .spec
        .network
        .endpoint;
    assert!(
        matches!(endpoint, Endpoint::External { endpoint } if endpoint.to_string() == "test.example.net")
    );

    let two = format!("{VIP} --control-planes 1 --address 192.0.2.71");
    assert_refused(&production(), &two, "the nodes need 2");
    let Derived {
        file, bystander, ..
    } = derive(&production(), &format!("{two},192.0.2.72"));
    assert_eq!(file["pools"][0]["addresses"], json!(["192.0.2.71"]));
    assert_eq!(file["pools"][1]["addresses"], json!(["192.0.2.72"]));
    assert!(bystander.unwrap().pools[0].addresses.is_empty());

    for (file, options) in [
        (&production(), "--vip 192.0.2.10"),
        (&production(), "--vip 192.0.2.15"),
        (&production(), &format!("{two},192.0.2.11")),
        (&production(), "--endpoint 192.0.2.10"),
        (&production(), "--endpoint api.prod.example.net"),
        (&balanced, "--endpoint https://LB.example.net:6443"),
    ] {
        assert_refused(file, options, "belongs to prod");
    }
}

#[test]
fn metal_machines_come_only_from_the_flag() {
    assert_refused(&metal(), VIP, "takes none from the file");
    assert_refused(
        &production(),
        &format!("{VIP} --hardware 192.0.2.51"),
        "provider.metal",
    );
    for listed in [
        "192.0.2.11",
        "192.0.2.51,192.0.2.11",
        "192.0.2.10",
        "/moved.csv",
    ] {
        assert_refused(
            &metal(),
            &format!("{VIP} --hardware {listed}"),
            "belongs to prod",
        );
    }
    let Derived {
        file,
        spec,
        bystander,
    } = derive(&metal(), &format!("{VIP} --hardware /spare.csv"));
    let [host] = &spec.inventory().unwrap().hardware[..] else {
        panic!("{spec:?}");
    };
    assert_eq!(host.bmc.as_ref().unwrap().username, "ops");
    assert!(!file.to_string().contains("canary"));
    assert_eq!(bystander, None);
    let notice = notice::describe("prod", &spec, None);
    assert!(
        notice.contains("It erases:\n  - /dev/nvme0n1 of s1, at 192.0.2.51"),
        "{notice}"
    );
}

#[test]
fn tinkerbell_offers_no_substitute_for_a_listed_machine() {
    let hardware = |list| derive(&metal(), &format!("{VIP} --hardware {list}")).spec;
    let (listed, mut joined) = (hardware("192.0.2.51"), hardware("192.0.2.51,192.0.2.52"));
    require_listed_machines(&listed, &joined).unwrap();
    if let Provider::Metal(metal) = &mut joined.provider {
        metal.taken.insert(metal.hardware[0].id());
    }
    assert!(require_listed_machines(&listed, &joined).is_err());
}

#[test]
fn on_libvirt_the_network_is_allocated_anew() {
    let file = json!({
        "name": "prod",
        "provider": {"libvirt": {"emulate": true}},
        "network": {"subnet": "192.0.2.0/24", "vip": "192.0.2.10"},
        "pools": [{"name": "cp", "role": "control-plane"}],
    });
    let source = read(&file.to_string()).unwrap().spec;
    let Derived {
        file: derived,
        spec,
        bystander,
    } = derive(&file, "");
    assert!(!derived.to_string().contains("192.0.2."), "{derived}");
    assert_eq!(
        (&spec.provider, spec.timeouts),
        (&source.provider, source.timeouts)
    );
    assert!(spec.has_own_network() && bystander.unwrap().has_own_network());
    assert_refused(&file, VIP, "butler chooses");
}

#[test]
fn flannel_stands_in_for_a_cni_that_is_an_add_on() {
    let Derived { spec, .. } = derive(&edited("/network", "cni", json!("none")), VIP);
    assert_eq!(spec.network.cni.name, CniName::Flannel);
}

#[test]
fn each_providers_sample_gives_a_cluster_and_a_notice_that_lists_it() {
    for (text, options, bill) in [
        (
            include_str!("../../../../fixtures/libvirt.yaml"),
            VIP,
            "nothing",
        ),
        (
            include_str!("../../../../fixtures/sandbox.yaml"),
            "",
            "nothing",
        ),
        (
            include_str!("../../../../fixtures/proxmox.yaml"),
            VIP,
            "nothing",
        ),
        (
            include_str!("../../../../fixtures/nutanix.yaml"),
            VIP,
            "nothing",
        ),
        (
            include_str!("../../../../fixtures/hetzner.yaml"),
            "",
            "5 servers",
        ),
    ] {
        let Derived {
            spec, bystander, ..
        } = derive_text(text, options).unwrap();
        let notice = notice::describe("lab", &spec, bystander.as_ref());
        for phrase in [
            "accept-1-cp-3 (",
            "accept-1-worker-1 (",
            "accept-1-b-cp-1 (",
        ] {
            assert!(notice.contains(phrase), "{notice}");
        }
        assert!(
            notice.contains(&format!("billed for:\n  - {bill}")),
            "{notice}"
        );
    }
}
