//! `butler node`.

use crate::setup::global::Global;
use crate::setup::operation::{Subject, require_no_rollback};
use crate::setup::session::Interrupt;
use crate::terminal::failure::Failure;
use crate::terminal::{consent, output};
use butler_engine::Run;
use butler_model::{self as model, NodeName, Phase, State, StepKind};
use butler_steps::some_of;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Remove a node, dead or alive, and give it a successor with a new number
    Replace {
        /// The node, as `butler status` names it
        name: String,

        /// Delete its machine without asking
        #[arg(short, long)]
        yes: bool,
    },
}

pub async fn run(global: &Global, Command::Replace { name, yes }: Command) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    let operation = subject.lock(&format!("node replace {name}")).await?;
    let (node, state) = (NodeName::from(name.as_str()), operation.state());
    check_replaceable(&node, state)?;
    // Flux needs nothing from a replacement, so this needs no Git token.
    let target = state.phase().clamp(Phase::Provisioned, Phase::Networked);

    let prepare = async {
        let engine = operation.engine(target).await?;
        engine
            .survey_for_mending(&operation.recorded.provider)
            .await?;
        // A replacement that was interrupted has passed these already.
        if !state.is_retired(&node) {
            engine.check_dispensable(&node).await?;
            engine.check_wipeable(&node).await?;
            output::note(&format!(
                "{node} will be drained, and its machine {}",
                engine.fate_of(&node)
            ));
            consent::require(&subject.cluster.name, yes).await?;
        }
        Ok::<_, Failure>(engine)
    };
    let engine = interrupt.stops(prepare).await?;
    let work = async |run: &Run| run.replace(&[node], "it was to be replaced").await;
    (operation
        .run(
            engine,
            (model::Command::Replace, target),
            &mut interrupt,
            work,
        )
        .await)
        .map(drop)
}

fn check_replaceable(node: &NodeName, state: &State) -> Result<(), Failure> {
    require_no_rollback(state)?;
    if state.live(&StepKind::Machine.of(node)).is_none() && !state.is_retired(node) {
        let nodes = some_of(state.machines().map(|it| &it.claim.node));
        return Err(Failure::bad_input(format!("there is no node {node}"))
            .hint(format!("`butler status` lists the nodes: {nodes}")));
    }
    if state.has_etcd() && state.phase() < Phase::Bootstrapped {
        return Err(
            Failure::new("etcd is being founded, so its members are in doubt")
                .hint("let `butler up` finish, or begin again with `butler rollback --to healthy`"),
        );
    }
    Ok(())
}
