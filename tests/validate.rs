//! `validate`, `init` and `schema`, through the real binary.

// Helpers outside a `#[test]` function fail the same way as those inside one.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SANDBOX: &str = include_str!("../fixtures/sandbox.yaml");
const PROXMOX: &str = include_str!("../fixtures/proxmox.yaml");
const NUTANIX: &str = include_str!("../fixtures/nutanix.yaml");
const LIBVIRT: &str = include_str!("../fixtures/libvirt.yaml");
const HETZNER: &str = include_str!("../fixtures/hetzner.yaml");
const BOOTSTRAP: &str = include_str!("../fixtures/spec/bootstrap.yaml");

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn transcript(&self) -> String {
        format!("{}{}exit {}\n", self.stderr, self.stdout, self.code)
    }

    #[track_caller]
    fn json(&self) -> Json {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Runs with no credentials and no programs to find.
fn butler(folder: impl AsRef<Path>, args: &str) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_butler"))
        .args(args.split(' '))
        .current_dir(&folder)
        .env_clear()
        .env("HOME", "/home/ops")
        .output()
        .unwrap();
    Outcome {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn folder_with(name: &str, bytes: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    folder
}

fn validate(bytes: impl AsRef<[u8]>) -> Outcome {
    butler(folder_with("butler.yaml", bytes), "validate -o json")
}

fn contents(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn mistakes_are_reported_together() {
    let names = "bad-keys bad-values bad-together bad-sandbox bad-secrets doubtful bootstrap \
        bootstrap-unfilled bootstrap-nutanix bad-nutanix bad-hetzner bad-platform bad-patches \
        doubtful-patches";
    for name in names.split(' ') {
        let outcome = butler(
            format!("{ROOT}/fixtures/spec"),
            &format!("validate -f {name}.yaml"),
        );
        assert!(
            !outcome.transcript().contains("hunter"),
            "{name} shows a secret"
        );
        insta::assert_snapshot!(name, outcome.transcript());
    }
}

#[test]
fn json_is_the_resolved_spec() {
    for (name, path) in [("sandbox", "sandbox"), ("every-key", "spec/every-key")] {
        let outcome = butler(ROOT, &format!("validate -o json -f fixtures/{path}.yaml"));
        insta::assert_snapshot!(name, outcome.transcript().replace(ROOT, "<root>"));
    }
    let whole = "validate -o json --show-secrets -f fixtures/spec/every-key.yaml";
    assert_eq!(
        butler(ROOT, whole).json()["network"]["cni"]["values"]["tag"],
        "1.30"
    );
}

#[test]
fn an_inventory_is_shown_as_it_was_read_and_its_mistakes_by_row_and_column() {
    let csv = include_str!("../fixtures/hardware.csv");
    let folder = folder_with("butler.yaml", include_str!("../fixtures/metal.yaml"));
    let faulty = csv
        .replace("bc:02", "bc:01")
        .replace(",20\n", ",0\n")
        .replace("vlan_id", "vlan_id,notes");
    fs::write(folder.path().join("hardware.csv"), faulty).unwrap();
    let outcomes = [
        butler(ROOT, "validate -f fixtures/metal.yaml"),
        butler(&folder, "validate"),
    ];
    insta::assert_snapshot!("metal", outcomes.map(|it| it.transcript()).concat());
    let resolved = butler(ROOT, "validate -o json -f fixtures/metal.yaml").json();
    assert_eq!(
        resolved["provider"]["metal"]["hardware"][0]["bmcPassword"],
        "<hidden>"
    );
}

#[test]
fn the_resolved_spec_is_itself_a_valid_file() {
    for text in [
        SANDBOX,
        PROXMOX,
        NUTANIX,
        HETZNER,
        LIBVIRT,
        include_str!("../src/commands/init/libvirt.yaml"),
        include_str!("../fixtures/platform.yaml"),
    ] {
        let whole = |text: &str| {
            let folder = folder_with("butler.yaml", text);
            butler(folder, "validate -o json --show-secrets").json()
        };
        let mut first = whole(text);
        let mut second = whole(&first.to_string());
        // Each printing adds a comment with the patch's origin.
        first["talos"]["patches"].take();
        second["talos"]["patches"].take();
        assert_eq!(first, second);
    }
}

#[test]
fn secrets_in_patches_and_values_are_shown_only_when_asked_for() {
    for secret in [
        "talos: {patches: [{machine: {registries: {config: {r: {auth: {password: hunter2}}}}}}]}",
        "network: {cni: {values: {dsn: hunter2}}}",
        "addons: [{name: db, chart: db, namespace: db, values: {users: [{pw: hunter2}]}}]",
    ] {
        let folder = folder_with("butler.yaml", format!("{SANDBOX}{secret}"));
        let shown = butler(&folder, "validate -o json --show-secrets").json();
        assert!(shown.to_string().contains("hunter2"), "{secret}");
        let hidden = butler(&folder, "validate -o json").json().to_string();
        assert!(!hidden.contains("hunter2"), "{secret}");
        // Or `<hidden>` would become the password.
        let given_back = validate(hidden);
        assert_eq!(given_back.code, 2);
        assert!(
            given_back.stderr.contains("in place of a secret"),
            "{secret}"
        );
    }
}

#[test]
fn a_bmcs_password_crosses_no_network_unencrypted_unless_the_file_says_so() {
    let with = |url: &str, more: &str| {
        validate(format!(
            "name: lab
provider:
  metal:
    hardware: [{{ipAddress: 192.0.2.11, mac: '00:1b:21:0a:bc:01', bmcUrl: '{url}'}}]
    bmcUsername: ops
    bmcPassword: {{env: BMC_PASSWORD}}
    {more}
network: {{vip: 192.0.2.10}}
pools: [{{name: cp, role: control-plane, count: 1}}]"
        ))
    };
    let refused = with("http://198.51.100.11", "");
    assert_eq!(refused.code, 2);
    for phrase in ["unencrypted", "bmcAllowHttp"] {
        assert!(refused.stderr.contains(phrase), "{}", refused.stderr);
    }
    let meant = with("http://198.51.100.11", "bmcAllowHttp: true").json();
    assert_eq!(validate(meant.to_string()).json(), meant);
    for url in ["https://198.51.100.11", "http://127.0.0.1:8000"] {
        assert_eq!(with(url, "").code, 0, "{url}");
    }
}

#[test]
fn an_inventory_wider_than_any_spreadsheet_is_refused() {
    let folder = folder_with("butler.yaml", include_str!("../fixtures/metal.yaml"));
    let header = format!("ip_address{}disk\n", ",".repeat(2_000_000));
    fs::write(folder.path().join("hardware.csv"), header).unwrap();
    let outcome = butler(&folder, "validate");
    assert_eq!(outcome.code, 2);
    assert!(outcome.stderr.contains("has more than 16384 columns"));
}

#[test]
fn validate_leaves_nothing_behind() {
    let folder = folder_with("butler.yaml", SANDBOX);
    assert_eq!(butler(&folder, "validate").code, 0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn files_as_people_save_them_give_the_same_spec() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let windows = format!("\u{feff}{}", PROXMOX.replace('\n', "\r\n"));
    let variants: [(&str, Vec<u8>); 7] = [
        ("Notepad", windows.clone().into()),
        ("UTF-16", utf16(&windows, u16::to_le_bytes)),
        ("big-endian", utf16(&windows, u16::to_be_bytes)),
        ("old Mac", PROXMOX.replace('\n', "\r").into()),
        ("tabs", PROXMOX.replace("  ", "\t").into()),
        (
            "Latin-1 comment",
            [b"# caf\xe9\n", PROXMOX.as_bytes()].concat(),
        ),
        (
            "as typed",
            include_bytes!("../fixtures/spec/as-typed.yaml").into(),
        ),
    ];
    let clean = validate(PROXMOX).json();
    for (name, bytes) in variants {
        let outcome = validate(bytes);
        assert_eq!(outcome.json(), clean, "{name}");
        assert_eq!(outcome.stderr, "", "{name}");
    }
    let unmarked = validate(utf16(PROXMOX, u16::to_le_bytes));
    assert_eq!(unmarked.code, 2);
    assert!(unmarked.stderr.contains("UTF-16 without a byte-order mark"));
}

#[test]
fn unreadable_files_are_refused_by_cause() {
    let edited = |from: &str, to: &str| PROXMOX.replacen(from, to, 1).into_bytes();
    let token = |to: &str| edited("{env: PROXMOX_TOKEN}", to);
    let cases: [(&str, Vec<u8>); 17] = [
        ("empty", b"# nothing yet\n".into()),
        ("binary", b"\x1f\x8b\x08\0\0\0".into()),
        ("a list", b"- name: lab\n".into()),
        (
            "Latin-1 value",
            [
                b"name: caf\xe9\nprovider: sandbox\npools: {name: a, role: cp}",
                &b""[..],
            ]
            .concat(),
        ),
        ("two documents", format!("{SANDBOX}---\n{SANDBOX}").into()),
        ("code fence", format!("```yaml\n{SANDBOX}```\n").into()),
        ("one tab", edited("    storage", "\tstorage")),
        ("no-break space", edited("name: ", "name:\u{a0}")),
        (
            "no-break margin",
            edited("  version: 1.36", "\u{a0}\u{a0}version: 1.36"),
        ),
        ("terminal escape", edited("prod", "\"prod\\e[2J\"")),
        ("indentation", edited("    vlan", "     vlan")),
        ("open bracket", edited("pve3]", "pve3")),
        ("alias", token("*hunter2")),
        ("tag", token("!hunter2 x")),
        ("reserved character", token("@hunter2")),
        ("backslash", token("\"hunter2\\q\"")),
        (
            "Nutanix",
            BOOTSTRAP
                .replace("provider: \"proxmox", "provider: \"nutanix")
                .into(),
        ),
    ];
    let transcripts =
        cases.map(|(name, bytes)| format!("### {name}\n{}", validate(bytes).transcript()));
    assert!(!transcripts.concat().contains("hunter"));
    insta::assert_snapshot!(transcripts.join("\n"));
}

#[test]
fn limits_are_enforced() {
    let chain = |first: &str, link: fn(usize) -> String, length| {
        let links = (1..length).map(|n| format!("x-{n}: &a{n} {}\n", link(n - 1)));
        format!("x-0: &a0 {first}\n{}", links.collect::<String>())
    };
    let tenfold = |n| format!("[{}]", format!("*a{n},").repeat(10));
    let cases = [
        ("#".repeat((4 << 20) + 1), "larger than 4 MiB"),
        ("[".repeat(100_000), "nested more than 64 deep"),
        (
            chain("[]", |n| format!("[*a{n}]"), 100),
            "nested more than 64 deep",
        ),
        (chain("a", tenfold, 30), "more than 250000 values"),
        (
            chain(&"a".repeat(100_000), tenfold, 5),
            "more than 16 MiB of text",
        ),
        ("x-a: &a [*a]".into(), "inside the value that it names"),
        (
            format!("pools: [{}]", "{},".repeat(10_001)),
            "more than 10000 items",
        ),
        (
            format!("pools: [{}]", "{},".repeat(100)),
            "202 errors, of which 50 are shown",
        ),
        (
            SANDBOX.replace("count: 2", "count: 4998"),
            "more than 5000 nodes",
        ),
    ];
    for (text, message) in cases {
        let outcome = validate(text);
        assert_eq!(outcome.code, 2, "{message}");
        assert!(
            outcome.stderr.contains(message),
            "{message}: {}",
            outcome.stderr
        );
    }
    let largest = validate(SANDBOX.replace("count: 2", "count: 4997")).json();
    assert_eq!(largest["pools"][1]["count"], 4997);
}

#[test]
fn paths_start_from_the_files_folder() {
    let folder = TempDir::new().unwrap();
    let site = folder.path().join("site");
    fs::create_dir(&site).unwrap();
    fs::write(site.join("ntp.yaml"), "machine: {}\n").unwrap();
    fs::write(
        site.join("a.yaml"),
        format!("{SANDBOX}talos: {{patches: [ntp.yaml]}}"),
    )
    .unwrap();
    let spec = butler(&folder, "validate -o json -f site/a.yaml").json();
    assert_eq!(
        spec["talos"]["patches"][0],
        "# from ntp.yaml\nmachine: {}\n"
    );
}

#[test]
fn a_missing_file_points_at_init() {
    insta::assert_snapshot!(butler(TempDir::new().unwrap(), "validate").transcript(), @"
    error: there is no butler.yaml
    hint: `butler init` writes one to start from, and -f names another file
    exit 2
    ");
    let outcome = butler(folder_with("butler.yml", SANDBOX), "validate");
    assert!(outcome.stderr.contains("add `-f butler.yml`"));
}

#[test]
fn init_writes_a_valid_file_and_overwrites_nothing() {
    for (args, provider) in [
        ("init", "sandbox"),
        ("init --provider proxmox", "proxmox"),
        ("init --provider libvirt", "libvirt"),
        ("init --provider metal", "metal"),
        ("init --provider nutanix", "nutanix"),
        ("init --provider hetzner", "hetzner"),
    ] {
        let folder = folder_with(".gitignore", "*.bak");
        assert_eq!(butler(&folder, args).code, 0);
        let outcome = butler(&folder, "validate -o json");
        assert!(outcome.json()["provider"][provider].is_object());
        assert_eq!(outcome.stderr, "");

        fs::write(folder.path().join("butler.yaml"), "mine").unwrap();
        let again = butler(&folder, args);
        assert_eq!(again.code, 2);
        assert!(again.stderr.contains("exists already"));
        assert_eq!(contents(&folder, "butler.yaml"), "mine");

        assert_eq!(butler(&folder, "init -f other.yaml").code, 0);
        assert_eq!(contents(&folder, ".gitignore"), "*.bak\n/state/\n");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    }
}

#[test]
fn init_converts_a_bootstrap_file_to_the_same_cluster() {
    let folder = folder_with("bootstrap.yaml", BOOTSTRAP);
    let init = butler(&folder, "init --from bootstrap.yaml");
    assert_eq!(init.code, 0, "{}", init.stderr);
    insta::assert_snapshot!(contents(&folder, "butler.yaml"));
    let mode = folder
        .path()
        .join("butler.yaml")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);

    let converted = butler(&folder, "validate -o json");
    assert_eq!(converted.json(), validate(BOOTSTRAP).json());
    assert_eq!(converted.stderr, "");
    assert_eq!(
        butler(&folder, "init --from butler.yaml -f again.yaml").code,
        2
    );
}

#[test]
fn a_bootstrap_file_for_nutanix_converts_too() {
    let text = include_str!("../fixtures/spec/bootstrap-nutanix.yaml");
    let folder = folder_with("bootstrap.yaml", text);
    assert_eq!(butler(&folder, "init --from bootstrap.yaml").code, 0);
    let spec = butler(&folder, "validate -o json").json();
    assert_eq!(spec, validate(text).json());
    assert_eq!(spec["pools"][1]["extraDisks"][1], "1TiB");
    let image = "7c9e6679-7425-40de-944b-e07fc1f90ae7";
    assert_eq!(spec["provider"]["nutanix"]["image"], image);
}

#[test]
fn a_bootstrap_file_may_lack_a_vip_and_use_the_older_keys() {
    let text = BOOTSTRAP
        .replace("    controlPlaneVIP: \"192.0.2.10\"\n", "")
        .replace("storageLocation", "vmstoragename")
        .replace("v1.5.0", "v1.10.4");
    let spec = validate(text).json();
    assert_eq!(spec["network"]["vip"], "192.0.2.10");
    assert_eq!(spec["provider"]["proxmox"]["storage"], "local-lvm");
    assert_eq!(spec["talos"]["version"], "v1.10.4");
}

#[test]
fn the_schema_agrees_with_the_reader() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("urn:butler", butler(ROOT, "schema").json())
        .unwrap();
    let schema = compiler.compile("urn:butler", &mut schemas).unwrap();

    let edited = |from: &str, to: &str| PROXMOX.replacen(from, to, 1);
    let cases = [
        (true, SANDBOX.into()),
        (true, PROXMOX.into()),
        (true, NUTANIX.into()),
        (true, HETZNER.into()),
        (true, LIBVIRT.into()),
        (
            true,
            include_str!("../src/commands/init/libvirt.yaml").into(),
        ),
        (true, include_str!("../fixtures/spec/every-key.yaml").into()),
        (
            true,
            include_str!("../src/commands/init/proxmox.yaml").into(),
        ),
        (true, include_str!("../src/commands/init/metal.yaml").into()),
        (
            true,
            edited("name: prod", "name: prod\nx-shared: [1]\ntimeouts:"),
        ),
        (true, edited("network:", "network:\n  cni: kube-ovn")),
        (true, edited("vlan: 20", "vlan: '20'")),
        (true, edited("[pve1, pve2, pve3]", "pve1")),
        (true, edited("1.36.3", "1.36")),
        (false, edited("name: prod", "")),
        (false, edited("vlan: 20", "vlan: 4095")),
        (false, edited("vlan:", "vlam:")),
        (false, edited("role: worker", "role: boss")),
        (
            false,
            edited("{env: GIT_TOKEN}", "{secret_store: GIT_TOKEN}"),
        ),
        (false, edited("network:", "network:\n  cni: calico")),
    ];
    for (valid, text) in cases {
        let typed: Json = serde_saphyr::from_str(&text).unwrap();
        let verdict = schemas.validate(&typed, schema);
        assert_eq!(verdict.is_ok(), valid, "{verdict:#?}\n{text}");
        assert_eq!(validate(&text).code == 0, valid, "{text}");
    }
}
