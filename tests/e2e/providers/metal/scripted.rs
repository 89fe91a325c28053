//! Booting through BMCs that differ from the emulator.

use serde_json::{Value as Json, json};

use super::HEADER;
use super::firmware::{Firmware, Quirk};
use crate::lab::Lab;
use crate::providers::front::{Call, Front};

const UP: &str = "up --until provisioned";

/// A cluster of one machine behind this BMC, which is trusted by its fingerprint.
fn describe(lab: &Lab, bmc: &Front, image: Json) {
    let (row, url, fingerprint) = (lab.row(1, "/dev/sda", "cp"), &bmc.url, &bmc.fingerprint);
    let sheet = format!("{HEADER},bmc_url,bmc_fingerprint\n{row},{url},{fingerprint}\n");
    lab.write("rack.csv", &sheet);
    let metal = json!({
        "hardware": "rack.csv", "image": image, "bmcUsername": "butler", "bmcPassword": "pa55",
    });
    let mut file = lab.metal_file("lab", metal);
    file["pools"][1]["count"] = 0.into();
    lab.write("butler.yaml", &file.to_string());
}

fn local_iso() -> Json {
    "http://127.0.0.1/metal-amd64.iso".into()
}

#[test]
fn links_are_followed_wherever_they_lead_on_the_bmc_and_nowhere_else() {
    let lab = Lab::with_rack();
    let (bmc, _) = Firmware::serve("/manager", None);
    let (astray, _) = Firmware::serve(&format!("{}/manager", bmc.url), None);
    describe(&lab, &astray, local_iso());
    lab.butler(UP).exits(1, &["links to another server"]);
    assert_eq!(bmc.calls().len(), 0);

    describe(&lab, &bmc, local_iso());
    lab.butler(UP).ok();
    lab.butler("destroy --yes").ok();
    let calls = bmc.calls();
    assert!(calls.iter().all(|call| call.status < 300), "{calls:#?}");
    let changes = calls.iter().filter(|call| call.method != "GET");
    let expected = ["/eject", "/insert", "/host", "/power", "/eject", "/host"];
    assert_eq!(Vec::from_iter(changes.map(Call::path)), expected);
}

#[test]
fn plan_warns_of_an_iso_that_is_to_come_from_the_image_factory() {
    let lab = Lab::with_rack();
    let (bmc, _) = Firmware::serve("/manager", None);
    for (image, is_doubted) in [(Json::Null, true), (local_iso(), false)] {
        describe(&lab, &bmc, image);
        let plan = lab.butler("plan --until provisioned").ok();
        assert_eq!(
            plan.contains("`provider.metal.image`"),
            is_doubted,
            "{plan}"
        );
    }
}

fn the_iso_is_booted_and_taken_back(quirk: Quirk) {
    let lab = Lab::with_rack();
    let (bmc, firmware) = Firmware::serve("/manager", Some(quirk));
    describe(&lab, &bmc, local_iso());
    lab.butler(UP).ok();
    let booted = firmware.lock().booted.clone().unwrap();
    assert!(booted.ends_with("metal-amd64.iso"), "it booted {booted}");
    lab.butler("destroy --yes").ok();
    assert!(firmware.lock().is_unloaded());
}

macro_rules! quirks {
    ($($test:ident: $quirk:ident,)*) => {$(
        #[test]
        fn $test() {
            the_iso_is_booted_and_taken_back(Quirk::$quirk);
        }
    )*};
}

quirks! {
    supermicro_boots_its_drive_as_usb: Supermicro,
    an_idrac9_is_told_by_its_attributes: Idrac9,
    an_idrac8_is_told_by_a_profile: Idrac8,
    the_parameters_that_errors_name_are_added: DemandsParameters,
    a_drive_without_actions_is_patched: PatchesMedia,
    a_weak_etag_is_sent_again_as_a_strong_one: StrongEtag,
    an_etag_that_is_always_rejected_is_left_out: RejectsEtags,
    an_override_goes_to_the_pending_settings: PendingSettings,
    a_busy_ilo_is_asked_again: Ilo,
}
