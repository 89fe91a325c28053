//! Booting Dell's virtual drive, which is a setting of the iDRAC. To many of them the standard
//! target `Cd` is a physical drive.

use serde_json::{Value, json};

use super::api::{Api, Resource, link};
use crate::poll::Poll;
use butler_ports::{PortError, Result};

const FIRST_DEVICE: &str = "ServerBoot.1.FirstBootDevice";
const ONCE: &str = "ServerBoot.1.BootOnce";
const VIRTUAL_CD: &str = "VCD-DVD";
const JOB_QUEUE: &str = "see the iDRAC's job queue, and clear what is pending there";

pub struct Idrac<'a> {
    api: &'a Api,
    settings: Settings,
}

/// How its settings are reached.
enum Settings {
    Attributes(Resource),
    /// Before iDRAC9, only by importing a configuration profile. They cannot be read back, and
    /// need not be: the choice lasts for one boot, which passes over an empty drive.
    Import {
        action: String,
        manager: String,
    },
}

impl<'a> Idrac<'a> {
    /// `None` for a manager that offers neither way.
    pub async fn of(api: &'a Api, manager: &Resource) -> Result<Option<Self>> {
        let groups = manager.body["Links"]["Oem"]["Dell"]["DellAttributes"].as_array();
        for path in groups.into_iter().flatten().filter_map(link) {
            let group = api.get(path).await?;
            if group.body["Attributes"].get(FIRST_DEVICE).is_some() {
                let settings = Settings::Attributes(group);
                return Ok(Some(Self { api, settings }));
            }
        }
        let import = || {
            let mut actions = manager.body["Actions"]["Oem"].as_object()?.iter();
            let (_, action) = actions.find(|(it, _)| it.ends_with(".ImportSystemConfiguration"))?;
            Some(Settings::Import {
                action: action["target"].as_str()?.to_owned(),
                manager: manager.body["Id"].as_str()?.to_owned(),
            })
        };
        Ok(import().map(|settings| Self { api, settings }))
    }

    pub async fn boot_from_virtual_cd(&self) -> Result<()> {
        let wanted = [(ONCE, "Enabled"), (FIRST_DEVICE, VIRTUAL_CD)];
        match &self.settings {
            Settings::Attributes(group) => self.set(group, &wanted).await,
            Settings::Import { action, manager } => {
                self.import(action, &profile(manager, &wanted)).await
            }
        }
    }

    pub fn boots_from_virtual_cd(&self) -> bool {
        let Settings::Attributes(group) = &self.settings else {
            return false;
        };
        let device = group.body["Attributes"][FIRST_DEVICE].as_str();
        device.is_some_and(|it| it.eq_ignore_ascii_case(VIRTUAL_CD))
    }

    pub async fn forget_virtual_cd(&self) -> Result<()> {
        match &self.settings {
            Settings::Attributes(group) if self.boots_from_virtual_cd() => {
                self.set(group, &[(FIRST_DEVICE, "Normal")]).await
            }
            _ => Ok(()),
        }
    }

    async fn set(&self, group: &Resource, attributes: &[(&str, &str)]) -> Result<()> {
        let attributes = Value::from_iter(attributes.iter().copied());
        (self.api.patch(group, &json!({"Attributes": attributes}))).await??;
        Ok(())
    }

    /// A machine that is switched on before the task has ended boots its disk.
    async fn import(&self, action: &str, profile: &str) -> Result<()> {
        let request = json!({"ShareParameters": {"Target": "ALL"}, "ImportBuffer": profile});
        let reply = self.api.post(action, &request).await?;
        let accepted = reply.map_err(|it| it.hinting(JOB_QUEUE))?;
        let Some(task) = accepted.task() else {
            return Ok(());
        };
        let poll = Poll::thrifty();
        while poll.again().await {
            let task = match self.api.find(Some(task)).await {
                Ok(Some(task)) => task,
                // A new task may not be there yet.
                Ok(None) | Err(PortError::Unavailable(_)) => continue,
                Err(error) => return Err(error),
            };
            match task.body["TaskState"].as_str() {
                Some("Completed") => return Ok(()),
                Some("Exception" | "Killed" | "Cancelled") => {
                    let why = &task.body["Messages"][0]["Message"];
                    let what = format!("cannot make its virtual drive the boot device: {why}");
                    return Err(PortError::refused(self.api.says(&what), JOB_QUEUE));
                }
                _ => {}
            }
        }
        let cause = self.api.says("has yet to set the boot device");
        Err(PortError::Unanswered(cause))
    }
}

/// It writes `Group.1.Name` as `Group.1#Name`, and the iDRAC takes no space between its elements.
fn profile(manager: &str, attributes: &[(&str, &str)]) -> String {
    let element = |(name, value): &(&str, &str)| {
        let name = name.replace(".1.", ".1#");
        format!(r#"<Attribute Name="{name}">{value}</Attribute>"#)
    };
    let attributes: String = attributes.iter().map(element).collect();
    let component = format!(r#"<Component FQDD="{manager}">{attributes}</Component>"#);
    format!("<SystemConfiguration>{component}</SystemConfiguration>")
}
