//! The steps of the check.

mod build;
mod power;
mod teardown;
mod workloads;

use serde_json::Value as Json;

use super::observe::{eventually, require};
use super::report::Step;
use super::throwaway::{Throwaway, View};
use crate::terminal::failure::Failure;
use butler_model::{Asset, Claim, Event, StepKind};

/// How a step ends that has not failed.
pub enum Outcome {
    Passed(String),
    NotRun(String),
}

type Result<T = Outcome> = std::result::Result<T, Failure>;

fn passed(seen: impl Into<String>) -> Result {
    Ok(Outcome::Passed(seen.into()))
}

fn not_run(why: impl Into<String>) -> Result {
    Ok(Outcome::NotRun(why.into()))
}

fn too_late(what: &str) -> Result {
    not_run(format!("the kill came too late: {what}"))
}

/// Runs the steps, and keeps what earlier ones have seen for the later ones.
pub struct Runner<'a> {
    cluster: &'a Throwaway<'a>,
    bystander: Option<&'a Throwaway<'a>>,
    image: &'a str,
    /// The machines, as they were first made.
    claims: Vec<Claim>,
    assets: Vec<Asset>,
    /// The machine whose power was cut, and the id of the boot which that ended.
    cut: Option<(Claim, Json)>,
}

impl<'a> Runner<'a> {
    pub fn new(
        cluster: &'a Throwaway<'a>,
        bystander: Option<&'a Throwaway<'a>>,
        image: &'a str,
    ) -> Self {
        Self {
            cluster,
            bystander,
            image,
            claims: Vec::new(),
            assets: Vec::new(),
            cut: None,
        }
    }

    pub async fn run(&mut self, step: Step) -> Result {
        match step {
            Step::Plan => self.plan().await,
            Step::WrongLogin => self.wrong_login().await,
            Step::Bystander => self.place_bystander().await,
            Step::KillAtMachines => self.kill_at_machines().await,
            Step::Healthy => self.healthy().await,
            Step::KillAtEtcd => self.kill_at_etcd().await,
            Step::Up => passed(format!("it is {}", self.up().await?.state.phase())),
            Step::Members => passed(whole(&self.cluster.view().await?).await?),
            Step::Pod => self.pod().await,
            Step::Flux => self.flux().await,
            Step::NoChanges => self.succeeds("plan --detailed-exitcode").await,
            Step::PowerCut => self.power_cut().await,
            Step::Failover => self.failover().await,
            Step::PowerOn => self.power_on().await,
            Step::Rollback => self.rollback().await,
            Step::KillAtDestroy => self.kill_at_destroy().await,
            Step::Destroy => self.destroy().await,
            Step::Survival => self.survival().await,
            Step::History => self.succeeds("history --verify").await,
        }
    }

    async fn succeeds(&self, arguments: &str) -> Result {
        self.cluster.run(arguments).await?;
        passed(format!("`butler {arguments}` exited with 0"))
    }

    async fn up(&self) -> Result<View> {
        self.cluster.run("up").await?;
        let view = self.cluster.view().await?;
        let phase = view.state.phase();
        require(
            phase == view.spec.last_phase(),
            format!("`up` stopped at {phase}"),
        )?;
        Ok(view)
    }
}

fn is_about(event: &Event, kind: StepKind) -> bool {
    event.step().is_some_and(|step| step.id.kind == kind)
}

async fn whole(view: &View) -> Result<String> {
    eventually(view.spec.timeouts.kubernetes, async || {
        view.is_whole().await
    })
    .await
}
