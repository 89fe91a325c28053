//! A scripted BMC, with what real firmware does and the emulator does not.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::mac;
use crate::providers::front::{Call, Front, Reply, reply};

const FIRST_DEVICE: &str = "ServerBoot.1.FirstBootDevice";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Its virtual drive is `UsbCd`.
    Supermicro,
    /// No standard target is its virtual drive. An attribute of its manager is.
    Idrac9,
    /// The same, and only a profile can set that, in a task.
    Idrac8,
    /// It asks for the optional parameters of `InsertMedia`, one at a time.
    DemandsParameters,
    /// Its drive has no actions.
    PatchesMedia,
    /// It gives a weak ETag, and takes only the strong one.
    StrongEtag,
    RejectsEtags,
    /// Only its pending settings take a boot override.
    PendingSettings,
    /// Each change leaves it busy for the next request, which it says with a 400.
    Ilo,
}

/// Its drives are under its manager, and no path is the usual one. Unless a quirk says otherwise, it
/// refuses a change without an ETag, an ISO on top of another, a parameter that it does not need,
/// and power for what is on.
pub struct Firmware {
    quirk: Option<Quirk>,
    system: Json,
    pending: Json,
    drive: Json,
    first_device: String,
    /// How many more looks find the import of a profile running.
    importing: u8,
    was_busy: bool,
    /// What the machine booted when it was switched on: its drive's image, or its disk.
    pub booted: Option<String>,
}

impl Firmware {
    pub fn serve(manager: &str, quirk: Option<Quirk>) -> (Front, Arc<Mutex<Self>>) {
        let mut system = json!({
            "PowerState": "Off",
            "EthernetInterfaces": {"@odata.id": "/cards"},
            "Links": {"ManagedBy": [{"@odata.id": manager}]},
            "Actions": {"#ComputerSystem.Reset": {"target": "/power"}},
            "Boot": {"BootSourceOverrideTarget@Redfish.AllowableValues": ["Hdd", "Cd", "UsbCd"]},
        });
        let mut drive = json!({
            "MediaTypes": ["DVD"], "Inserted": true, "Image": "http://127.0.0.1/other.iso",
            "Actions": {
                "#VirtualMedia.InsertMedia": {"target": "/insert"},
                "#VirtualMedia.EjectMedia": {"target": "/eject"},
            },
        });
        match quirk {
            Some(Quirk::Supermicro) => system["Manufacturer"] = "Supermicro".into(),
            Some(Quirk::Idrac9 | Quirk::Idrac8) => system["Manufacturer"] = "Dell Inc.".into(),
            Some(Quirk::PatchesMedia) => drive["Actions"] = json!({}),
            Some(Quirk::PendingSettings) => {
                system["@Redfish.Settings"] = json!({"SettingsObject": {"@odata.id": "/pending"}});
            }
            _ => {}
        }
        let boot = json!({"BootSourceOverrideTarget": null, "BootSourceOverrideEnabled": null});
        let firmware = Arc::new(Mutex::new(Self {
            quirk,
            system,
            pending: json!({"Boot": boot}),
            drive,
            first_device: "Normal".into(),
            importing: 0,
            was_busy: false,
            booted: None,
        }));
        let served = firmware.clone();
        let front = Front::serve(move |call| {
            let mut answer = served.lock().answer(call);
            (answer.headers_mut()).insert("etag", r#"W/"1""#.parse().unwrap());
            answer
        });
        (front, firmware)
    }

    /// Whether its drive is empty, and would not be booted.
    pub fn is_unloaded(&self) -> bool {
        self.drive["Inserted"] == false && !self.boots_drive()
    }

    fn has(&self, quirk: Quirk) -> bool {
        self.quirk == Some(quirk)
    }

    fn boots_drive(&self) -> bool {
        let target = |it: &Json| it["Boot"]["BootSourceOverrideTarget"].clone();
        match self.quirk {
            Some(Quirk::Idrac9 | Quirk::Idrac8) => self.first_device == "VCD-DVD",
            Some(Quirk::Supermicro) => target(&self.system) == "UsbCd",
            Some(Quirk::PendingSettings) => target(&self.pending) == "Cd",
            _ => target(&self.system) == "Cd",
        }
    }

    fn answer(&mut self, call: &Call) -> Reply {
        if call.method == "GET" {
            return (self.read(call.path())).map_or(reply(404, &Json::Null), |it| reply(200, &it));
        }
        self.was_busy = self.has(Quirk::Ilo) && !self.was_busy;
        let etag = match self.quirk {
            Some(Quirk::StrongEtag) => Some(r#""1""#),
            Some(Quirk::RejectsEtags) => None,
            _ => Some(r#"W/"1""#),
        };
        if self.was_busy {
            error(
                400,
                json!({"MessageId": "iLO.2.15.InvalidOperationForSystemState"}),
            )
        } else if call.method == "PATCH" && call.header("if-match") != etag {
            reply(412, &Json::Null)
        } else {
            self.change(call)
        }
    }

    fn read(&mut self, path: &str) -> Option<Json> {
        let links =
            |paths: &[&str]| Json::from_iter(paths.iter().map(|it| json!({"@odata.id": it})));
        Some(match path {
            "/redfish/v1/" => json!({"Systems": {"@odata.id": "/hosts"}}),
            "/hosts" => json!({"Members": links(&["/host"])}),
            "/host" => self.system.clone(),
            "/pending" => self.pending.clone(),
            "/cards" => json!({"Members": links(&["/card"])}),
            "/card" => json!({"PermanentMACAddress": mac(1).replace(':', "-")}),
            "/manager" => {
                let mut manager =
                    json!({"Id": "iDRAC.1", "VirtualMedia": {"@odata.id": "/drives"}});
                if self.has(Quirk::Idrac9) {
                    manager["Links"]["Oem"]["Dell"]["DellAttributes"] = links(&["/lc", "/idrac"]);
                } else if self.has(Quirk::Idrac8) {
                    let action = "OemManager.v1_0_0#OemManager.ImportSystemConfiguration";
                    manager["Actions"]["Oem"][action]["target"] = "/import".into();
                }
                manager
            }
            "/lc" => json!({"Attributes": {}}),
            "/idrac" => json!({"Attributes": {FIRST_DEVICE: self.first_device}}),
            "/task" if self.importing > 0 => {
                self.importing -= 1;
                json!({"TaskState": "Running"})
            }
            "/task" => {
                self.first_device = "VCD-DVD".into();
                json!({"TaskState": "Completed"})
            }
            "/drives" => json!({"Members": links(&["/floppy", "/dvd"])}),
            "/floppy" => json!({"MediaTypes": ["Floppy", "USBStick"]}),
            "/dvd" => self.drive.clone(),
            _ => return None,
        })
    }

    fn change(&mut self, call: &Call) -> Reply {
        let (body, is_empty) = (call.json(), self.drive["Inserted"] == false);
        match (&*call.method, call.path()) {
            ("PATCH", "/host") if !self.has(Quirk::PendingSettings) => {
                update(&mut self.system["Boot"], &body["Boot"]);
            }
            ("PATCH", "/pending") => update(&mut self.pending["Boot"], &body["Boot"]),
            ("PATCH", "/idrac") => {
                self.first_device = body["Attributes"][FIRST_DEVICE].as_str().unwrap().into();
            }
            ("PATCH", "/dvd") if self.has(Quirk::PatchesMedia) && body["Inserted"] == is_empty => {
                update(&mut self.drive, &body);
            }
            ("POST", "/import") => return self.import(body["ImportBuffer"].as_str().unwrap()),
            ("POST", "/insert") if is_empty => return self.insert(&body),
            ("POST", "/eject") if !is_empty => self.drive["Inserted"] = false.into(),
            ("POST", "/power") if self.system["PowerState"] == "Off" => {
                self.system["PowerState"] = "On".into();
                let image =
                    (self.drive["Image"].as_str()).filter(|_| !is_empty && self.boots_drive());
                self.booted = Some(image.unwrap_or("its disk").into());
                // The others keep for good what was asked for once.
                if self.has(Quirk::Idrac8) {
                    self.first_device = "Normal".into();
                }
            }
            _ => return reply(400, &Json::Null),
        }
        reply(204, &Json::Null)
    }

    fn insert(&mut self, parameters: &Json) -> Reply {
        let demanded = match self.has(Quirk::DemandsParameters) {
            true => &[
                "TransferProtocolType",
                "TransferMethod",
                "UserName",
                "Password",
            ][..],
            false => &[],
        };
        if let Some(name) = demanded.iter().find(|it| parameters[**it].is_null()) {
            let id = "Base.1.12.ActionParameterMissing";
            return error(
                400,
                json!({"MessageId": id, "RelatedProperties": [format!("#/{name}")]}),
            );
        }
        if parameters.as_object().unwrap().len() > demanded.len() + 1 {
            return error(
                400,
                json!({"MessageId": "Base.1.12.ActionParameterUnknown"}),
            );
        }
        update(
            &mut self.drive,
            &json!({"Inserted": true, "Image": "metal-amd64.iso"}),
        );
        reply(204, &Json::Null)
    }

    fn import(&mut self, profile: &str) -> Reply {
        let parts = [
            r#"FQDD="iDRAC.1""#,
            r#""ServerBoot.1#FirstBootDevice">VCD-DVD<"#,
        ];
        assert!(parts.iter().all(|it| profile.contains(it)), "{profile}");
        self.importing = 2;
        let mut accepted = reply(202, &Json::Null);
        (accepted.headers_mut()).insert("location", "/task".parse().unwrap());
        accepted
    }
}

fn update(object: &mut Json, change: &Json) {
    let change = change.as_object().unwrap().clone();
    object.as_object_mut().unwrap().extend(change);
}

fn error(status: u16, message: Json) -> Reply {
    reply(
        status,
        &json!({"error": {"@Message.ExtendedInfo": [message]}}),
    )
}
