//! A node runs the file's release of Talos, from the installer that its config names.

use std::cell::RefCell;
use std::time::Duration;

use super::config::displaced;
use super::{Context, Gap, Membership, Observation, Past, Result, Step, StepError};
use butler_manifests::release_of;
use butler_model::{Node, Role, Version, kind};
use butler_ports::{NodeStatus, Stage, System};
use butler_spec::Timeouts;

/// How a node's Talos stands to the file's.
pub enum Talos {
    Current,
    Upgradable {
        from: Version,
        installer: String,
    },
    /// Another release, which is not butler's to change. The text says why.
    Left(String),
}

/// `running` is the release that the node reports.
pub async fn talos_on(cx: &Context, node: &Node, running: Version) -> Result<Talos> {
    let (name, wanted) = (&node.name, cx.spec.talos.version);
    if running == wanted {
        return Ok(Talos::Current);
    }
    let is_our_doing = {
        let state = cx.state();
        let configured = (state.intent::<kind::Config>(Some(name))).and_then(|it| it.releases);
        configured.is_some_and(|it| it.talos == running)
            || state.intent::<kind::Upgrade>(Some(name)).is_some()
    };
    let settings = cx.settings(name).await?;
    let installer = settings["machine"]["install"]["image"]
        .as_str()
        .unwrap_or_default();
    let why = if running > wanted && !is_our_doing {
        "butler did not install that, and does not downgrade it"
    } else if running.minor.abs_diff(wanted.minor) > 1 {
        "that is more than one minor away"
    } else if release_of(installer) != Some(wanted) {
        "a patch names another installer"
    } else {
        let installer = installer.to_owned();
        return Ok(Talos::Upgradable {
            from: running,
            installer,
        });
    };
    Ok(Talos::Left(format!(
        "{name} stays on Talos v{running}, though the file has v{wanted}: {why}"
    )))
}

pub struct Upgrade {
    node: Node,
    /// The boot in which the node accepted an upgrade.
    accepted_in: RefCell<Option<String>>,
}

impl Upgrade {
    pub fn new(node: Node) -> Self {
        let accepted_in = RefCell::default();
        Self { node, accepted_in }
    }

    async fn system(&self, cx: &Context) -> Result<System> {
        Ok(cx.ports.talos.system((&self.node).into()).await?)
    }
}

impl Step for Upgrade {
    type Kind = kind::Upgrade;
    const RECONCILING: &str = "pulling the installer, then upgrading";
    const ADVICE: &str = "look at the machine's console. No other node has been touched since; if this \
                          one is dead, `butler node replace` replaces it";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.talos.0
    }

    async fn intend(&self, cx: &Context, _: Option<&Version>) -> Result<Version> {
        Ok(cx.spec.talos.version)
    }

    async fn observe(
        &self,
        cx: &Context,
        wanted: &Version,
        _: Past<'_, ()>,
    ) -> Result<Observation<()>> {
        match cx.status(&self.node).await? {
            NodeStatus::Ours {
                stage: Stage::Up, ..
            } => {}
            // It has been wiped, and is upgraded once it has joined again.
            NodeStatus::Maintenance { .. } => return Ok(Observation::Done(())),
            NodeStatus::Foreign => return Err(displaced(&self.node)),
            NodeStatus::Ours { .. } | NodeStatus::Silent => {
                return Ok(Observation::pending("it is installing or rebooting"));
            }
        }
        let System { version, boot_id } = self.system(cx).await?;
        let Talos::Upgradable { .. } = talos_on(cx, &self.node, version).await? else {
            return Ok(Observation::Done(()));
        };
        if self
            .accepted_in
            .borrow()
            .as_ref()
            .is_some_and(|it| *it != boot_id)
        {
            return Err(StepError::refused(
                format!("it was to get Talos v{wanted}, and has come back with v{version}"),
                "Talos falls back when a release does not boot; see `talosctl dmesg` and the console. \
                 Then run the same command again, or take the change back",
            ));
        }
        if self.node.role == Role::ControlPlane
            && let Some(objection) = Membership::observe(cx)
                .await?
                .objection_to_rebooting(&self.node.name)
        {
            return Ok(Observation::Pending(objection));
        }
        Ok(Observation::drifted(format!("it runs Talos v{version}")))
    }

    async fn apply(&self, cx: &Context, _: &Version, _: &Gap) -> Result<()> {
        let System { version, boot_id } = self.system(cx).await?;
        if let Talos::Upgradable { installer, .. } = talos_on(cx, &self.node, version).await? {
            cx.ports
                .talos
                .upgrade((&self.node).into(), &installer, cx.spec.timeouts.talos.0)
                .await?;
            self.accepted_in.replace(Some(boot_id));
        }
        Ok(())
    }
}
