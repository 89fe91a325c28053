//! `butler node`.

use butler_model::Phase;
use butler_plan::{Aim, Goal};

use crate::setup::global::Global;
use crate::setup::operation::Subject;
use crate::setup::session::Interrupt;
use crate::terminal::failure::Failure;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Remove a node, dead or alive, and give it a successor with a new number
    Replace {
        /// The node, as `butler status` names it
        name: String,

        /// Go ahead without asking, where something would be erased, downgraded or taken over
        #[arg(short, long)]
        yes: bool,
    },
}

pub async fn run(global: &Global, Command::Replace { name, yes }: Command) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    let operation = subject.lock(&format!("node replace {name}")).await?;
    // Flux needs nothing from a replacement, so this needs no Git token.
    let target = (operation.state().phase()).clamp(Phase::Provisioned, Phase::Networked);
    let aim = Aim::Replace(name.as_str().into());
    let engine = interrupt
        .stops(operation.engine(Goal { aim, target }))
        .await?;
    operation.pursue(engine, yes, &mut interrupt).await
}
