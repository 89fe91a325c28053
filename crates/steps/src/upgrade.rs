//! A node runs the file's release of Talos, from the installer that its config names.

use std::cell::RefCell;
use std::time::Duration;

use super::config::displaced;
use super::{Context, Gap, Observation, Past, Result, Step, StepError};
use butler_manifests::talos_release::TalosRelease;
use butler_model::{Consequence, Impact, Node, Outage, Role, StepKind, Version, kind};
use butler_ports::{NodeStatus, Stage, System};
use butler_spec::Timeouts;

/// `running` is the release that the node reports.
pub async fn talos_release(cx: &Context, node: &Node, running: Version) -> Result<TalosRelease> {
    if running == cx.spec.talos.version {
        return Ok(TalosRelease::Current);
    }
    let config = cx.settings(&node.name).await?;
    Ok(TalosRelease::of(
        (&cx.spec, &cx.state()),
        &node.name,
        running,
        &config,
    ))
}

pub async fn impact(cx: &Context, node: &Node) -> Result<Impact> {
    let running = cx.ports.talos.system(node.into()).await?.version;
    let TalosRelease::Upgradable { from, .. } = talos_release(cx, node, running).await? else {
        return Ok(Impact::default());
    };
    let (name, to) = (&node.name, cx.spec.talos.version);
    let step = StepKind::Upgrade.of(name);
    let lowered = Consequence::downgrades(&step, format!("Talos on {name}"), from, to);
    let reboot = [Consequence::reboots(name)].into_iter();
    Ok(Impact {
        consequences: reboot.chain((to < from).then_some(lowered)).collect(),
        outage: Some((name.clone(), Outage::Reboot)),
        risks_etcd: node.role == Role::ControlPlane,
    })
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
    const RECONCILING: &str = "upgrading";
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
        _: Past<'_, Option<Version>>,
    ) -> Result<Observation<Option<Version>>> {
        match cx.status(&self.node).await? {
            NodeStatus::Ours {
                stage: Stage::Up, ..
            } => {}
            // It has been wiped, and is upgraded once it has joined again.
            NodeStatus::Maintenance { .. } => return Ok(Observation::Done(None)),
            NodeStatus::Foreign => return Err(displaced(&self.node)),
            NodeStatus::Ours { .. } | NodeStatus::Silent => {
                return Ok(Observation::pending("it is installing or rebooting"));
            }
        }
        let System { version, boot_id } = self.system(cx).await?;
        let TalosRelease::Upgradable { .. } = talos_release(cx, &self.node, version).await? else {
            return Ok(Observation::Done(Some(version)));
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
        Ok(Observation::drifted(format!("it runs Talos v{version}")))
    }

    async fn impact(&self, cx: &Context, _: &Version, _: &Gap) -> Result<Impact> {
        impact(cx, &self.node).await
    }

    async fn apply(&self, cx: &Context, _: &Version, _: &Gap) -> Result<()> {
        let System { version, boot_id } = self.system(cx).await?;
        if let TalosRelease::Upgradable { installer, .. } =
            talos_release(cx, &self.node, version).await?
        {
            cx.ports
                .talos
                .upgrade((&self.node).into(), &installer, cx.spec.timeouts.talos.0)
                .await?;
            self.accepted_in.replace(Some(boot_id));
        }
        Ok(())
    }
}
