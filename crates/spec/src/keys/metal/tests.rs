//! The inventory, from its bytes to the machine that each node gets.

use std::path::Path;

use secrecy::ExposeSecret;

use crate::{Credential, Draft, Provider, Spec, Surroundings};

const FILE: &str = include_str!("../../../../../fixtures/metal.yaml");
const CSV: &str = include_str!("../../../../../fixtures/hardware.csv");

fn resolve(file: &str, csv: &[u8], recorded: Option<&Spec>) -> Result<Spec, String> {
    let around = Surroundings {
        folder: Path::new("/ops"),
        home: None,
        read: &|_| Ok(csv.into()),
        find: &|_, _| Ok(Vec::new()),
    };
    let draft = Draft::read("butler.yaml", file.as_bytes(), around);
    let spec = draft.and_then(|draft| draft.resolve(recorded, None));
    spec.map_err(|errors| errors.shown.join("\n"))
}

fn passwords(spec: &Spec) -> Vec<&str> {
    let hosts = &spec.inventory().unwrap().hardware;
    let literals = hosts
        .iter()
        .filter_map(|host| match &host.bmc.as_ref()?.password {
            Credential::Literal(password) => Some(password.expose_secret()),
            _ => None,
        });
    literals.collect()
}

fn loans(spec: &Spec) -> String {
    let names = spec
        .nodes(&Default::default())
        .into_iter()
        .map(|node| node.allocation.map_or("-", |it| &it.host.hostname));
    Vec::from_iter(names).join(" ")
}

#[test]
fn a_sheet_means_the_same_however_it_was_saved() {
    let clean = resolve(FILE, CSV.as_bytes(), None).unwrap();
    assert_eq!(
        loans(&clean),
        "rack1-u10 rack1-u11 rack2-u10 rack2-u20 rack2-u22"
    );
    let (header, body) = CSV.split_once('\n').unwrap();
    let each_line =
        |edit: fn(&str) -> String| String::from_iter(CSV.lines().map(|it| edit(it) + "\n"));
    let german = format!(
        "\u{feff}Racks;;\r\n\r\n{}",
        CSV.replace(',', ";").replace('\n', "\r\n")
    );
    let variants = [
        german.clone().into_bytes(),
        format!("sep=\t\n{}", CSV.replace(',', "\t")).into(),
        german.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!(
            "{}\n,,,\n{body}\n\n# spare\n{header}\n",
            header.to_uppercase().replace('_', " ")
        )
        .into(),
        CSV.replace(',', ", ").into(),
        CSV.replace(",\n", "\n").into(),
        each_line(|line| format!("\"{}\"", line.replace(',', "\",\""))).into(),
        each_line(|line| format!(",{line},,")).into(),
        each_line(|line| format!("{line},note")).into(),
        CSV.replace("00:1b:21:0a:bc:", "001B.210A.BC")
            .replace(",20\n", ",20.0\n")
            .into(),
        CSV.replace("255.255.255.0", "/24")
            .replace("53|", "53 ")
            .into(),
    ];
    for bytes in variants {
        let (spec, text) = (resolve(FILE, &bytes, None), String::from_utf8_lossy(&bytes));
        assert_eq!(spec.as_ref(), Ok(&clean), "{text}");
        assert_eq!(passwords(&spec.unwrap()), passwords(&clean), "{text}");
    }
}

#[test]
fn a_password_is_kept_as_typed_and_never_stored() {
    for (cell, password) in [
        (" a b ", " a b "),
        ("\"a,\"\"b\"", "a,\"b"),
        ("007", "007"),
        ("null", "null"),
        ("#é;", "#é;"),
    ] {
        let spec = resolve(FILE, CSV.replace("change-me-1", cell).as_bytes(), None).unwrap();
        assert_eq!(passwords(&spec)[0], password);
        let stored = serde_json::to_string(&spec).unwrap();
        assert!(!stored.contains("change-me"));
        assert_eq!(serde_json::from_str::<Spec>(&stored).unwrap(), spec);
    }
}

#[test]
fn a_mistake_is_named_by_row_and_column_and_quotes_no_cell() {
    let cases = [
        (
            "00:1b:21:0a:bc:02",
            "1.12233E+11",
            "row 3, column 5 (mac)` has been turned into a number",
        ),
        (
            "00:1b:21:0a:bc:02",
            "00-1B-21-0A-BC-01",
            "row 3, column 5 (mac)` is the same as `hardware.csv, row 2,",
        ),
        (
            "\nrack1-u11,198.51.100.12",
            "\n\n\nrack1-u11,198.51.100.11",
            "row 5, column 2 (bmc_ip)` is the same",
        ),
        (
            "192.0.2.12",
            "192.0.2.10",
            "row 3, column 6 (ip_address)` is the same as `network.vip`",
        ),
        ("192.0.2.12", "10.16.0.12", "is inside `network.podCidr`"),
        ("192.0.2.12", "", "row 3, column 6 (ip_address)` is missing"),
        (
            "255.255.255.0",
            "255.0.255.0",
            "row 2, column 7 (netmask)` is not a netmask",
        ),
        (
            "192.0.2.1,",
            "192.0.3.1,",
            "column 8 (gateway)` is not another address in",
        ),
        (
            ",20\n",
            ",4095\n",
            "row 5, column 12 (vlan_id)` is not a whole number",
        ),
        (
            "type=cp",
            "cp",
            "row 2, column 10 (labels)` is not a set of labels",
        ),
        (
            "type=cp",
            "type=worker",
            "needs 3 of the machines, and 2 have",
        ),
        (
            ",change-me-2",
            ",",
            "row 3, column 4 (bmc_password)` is missing",
        ),
        (
            "change-me-1",
            "change-me,change-me",
            "row 2, column 5 (mac)` is not a MAC",
        ),
        (
            "change-me-4",
            "change-me,4",
            "row 5` has more cells than the header",
        ),
        (
            "change-me-3",
            "\"change-me-3",
            "row 4` has a quote that is never closed",
        ),
        (
            ",type=worker,/dev/sda,",
            "",
            "row 6` has fewer cells than the header",
        ),
        (
            "change-me-1",
            "change-me-\u{fffd}",
            "(bmc_password)` is not UTF-8",
        ),
        ("gateway", "gatway", "did you mean `gateway`?"),
        (
            "vlan_id",
            "MAC",
            "row 1, column 12 (the heading)` repeats `mac`",
        ),
        ("ip_address", "where", "has no header row"),
    ];
    for (from, to, expected) in cases {
        let said = resolve(FILE, CSV.replacen(from, to, 1).as_bytes(), None).unwrap_err();
        assert!(
            said.contains(expected) && !said.contains("change-me"),
            "{said}"
        );
    }
}

#[test]
fn pools_that_share_a_selector_are_summed_and_a_machine_takes_only_one() {
    let with_pool = |pool: &str| {
        let file = FILE.replace(
            "pools:",
            &format!("pools:\n  - {{name: more, role: worker, {pool}}}"),
        );
        resolve(&file, CSV.as_bytes(), None).unwrap_err()
    };
    assert!(with_pool("selector: {type: worker}").contains("3 of the machines, and 2 have"));
    assert!(with_pool("count: 1").contains("1 of the machines, and 0 are not chosen"));
    let overlap = "row 5, column 10 (labels)` matches the selectors of both `more` and `worker`";
    assert!(with_pool("selector: {gpu: true}").contains(overlap));
}

#[test]
fn a_claim_outlasts_reordering_renaming_and_relabelling() {
    let first = resolve(FILE, CSV.as_bytes(), None).unwrap();
    let mut lines: Vec<_> = CSV.lines().collect();
    lines[1..].reverse();
    let edited = lines
        .join("\n")
        .replace("rack1-u10", "renamed")
        .replacen("type=cp", "", 1);
    let mut spec = resolve(FILE, edited.as_bytes(), Some(&first)).unwrap();
    assert_eq!(loans(&spec), "rack1-u11 renamed - rack2-u22 rack2-u20");

    let Provider::Metal(metal) = &mut spec.provider else {
        panic!()
    };
    metal.claims.extend(
        first
            .nodes(&Default::default())
            .into_iter()
            .map(|node| (node.name, node.allocation.unwrap().id)),
    );
    assert_eq!(
        loans(&spec),
        "renamed rack1-u11 rack2-u10 rack2-u20 rack2-u22"
    );
}

#[test]
fn addresses_alone_make_an_inventory() {
    let file = "{name: a, provider: {metal: {hardware: [192.0.2.21, 192.0.2.11]}}, \
                network: {vip: 192.0.2.10}, pools: [{name: w, role: worker}, {name: c, role: cp}]}";
    let spec = resolve(file, b"", None).unwrap();
    assert_eq!(loans(&spec), "192.0.2.21 192.0.2.11");
    assert!(
        spec.nodes(&Default::default())
            .iter()
            .all(|node| node.address.is_none())
    );
    assert!(spec.talos.schematic.to_string().starts_with("376567"));
}
