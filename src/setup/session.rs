//! What every command that writes shares: the open journal, and a run on it that Ctrl-C can stop.

use jiff::Timestamp;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::clusters::Selected;
use super::write_lock::{Need, WriteLock};
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_engine::{Engine, Error, Run};
use butler_journal::{Holder, Journal, Locked, Opened};
use butler_model::{Command, Entry, Event, Invocation, Note, Phase, State};
use butler_ports::Log;

/// The right to change one cluster.
pub struct Session {
    pub state: State,
    /// What was wrong with the journal, if opening it took a repair.
    pub repair: Option<String>,
    journal: Journal,
    by: Invocation,
}

impl Session {
    /// `command` is what a second butler is told that this one is doing. As JSON, each event is
    /// printed once it is durable.
    pub async fn open(cluster: &Selected, command: &str, format: Format) -> Result<Self, Failure> {
        Self::open_with(Need::Nothing, cluster, command, format).await
    }

    pub async fn open_with(
        need: Need,
        cluster: &Selected,
        command: &str,
        format: Format,
    ) -> Result<Self, Failure> {
        let holder = this_butler(command);
        let locked = Locked::acquire(&cluster.folder, &holder)?;
        let write_lock = WriteLock::begin(cluster, locked, holder, need).await?;
        write_lock.open(format).await
    }

    pub(super) async fn start(
        Opened {
            journal,
            mut state,
            repair,
        }: Opened,
        holder: Holder,
    ) -> Result<Self, Failure> {
        if let Some(detail) = &repair {
            output::warning(detail);
            let entry = Entry {
                time: holder.since,
                run: state.last_run(),
                event: Event::JournalRepaired {
                    detail: Note::new(detail),
                },
            };
            state.apply(&entry).map_err(Error::from)?;
            journal.append(entry).await?;
        }
        Ok(Self {
            state,
            repair,
            journal,
            by: holder.by,
        })
    }

    /// Journals a run around `work`, and returns the state that it leaves.
    pub async fn run(
        self,
        engine: Engine,
        (command, target): (Command, Phase),
        interrupt: &mut Interrupt,
        work: impl AsyncFnOnce(&Run) -> Result<(), Error>,
    ) -> Result<State, Failure> {
        let log = Box::new(self.journal);
        let run = engine.start(log, command, target, self.by).await?;
        let result = interrupt.stops(work(&run)).await;
        Ok(run.finish(result).await?)
    }
}

/// This process, as others are told of it.
pub fn this_butler(command: &str) -> Holder {
    Holder {
        command: command.to_owned(),
        by: Invocation {
            user: Note::new(whoami::username().unwrap_or_else(|_| "unknown".into())),
            host: Note::new(whoami::hostname().unwrap_or_else(|_| "unknown".into())),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        },
        since: Timestamp::now(),
    }
}

/// Ctrl-C and SIGTERM, from the moment that this is made.
pub struct Interrupt([Signal; 2]);

impl Interrupt {
    pub fn listen() -> Result<Self, Failure> {
        let listen = |kind| {
            signal(kind).map_err(|error| Failure::new(format!("cannot handle signals: {error}")))
        };
        Ok(Self([
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
        ]))
    }

    /// Runs `work` until a signal drops it, which is as safe as being killed is.
    pub async fn stops<T, E: From<Error>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            biased;
            _ = interrupt.recv() => Err(Error::Interrupted.into()),
            _ = terminate.recv() => Err(Error::Interrupted.into()),
            result = work => result,
        }
    }
}
