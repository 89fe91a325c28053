//! The Git repository exists. Undoing leaves it alone.

use std::time::Duration;

use super::{Context, Gap, Observation, Past, Result, Step, StepError};
use butler_model::kind;
use butler_ports::Forge;
use butler_spec::Timeouts;

pub struct Repository;

impl Step for Repository {
    type Kind = kind::Repository;
    const ACTION: &str = "creating it";
    const ADVICE: &str = "check that this computer reaches the Git server's API";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, cx: &Context, _: Option<&String>) -> Result<String> {
        Ok(forge(cx)?.page().to_owned())
    }

    async fn observe(
        &self,
        cx: &Context,
        page: &String,
        _: Past<'_, ()>,
    ) -> Result<Observation<()>> {
        if forge(cx)?.exists().await? {
            return Ok(Observation::Done(()));
        }
        let (url, state) = (cx.git()?.1.url, cx.state());
        if (state.intent::<kind::FluxSync>(None)).is_some_and(|followed| followed.url == url) {
            return Err(StepError::refused(
                format!(
                    "{page} is gone or hidden, and from an empty one Flux would delete all that it applied"
                ),
                "restore it, or give the token access to it. To start with an empty one, run \
                 `butler rollback --to networked` first",
            ));
        }
        Ok(Observation::ABSENT)
    }

    async fn apply(&self, cx: &Context, _: &String, _: &Gap) -> Result<()> {
        Ok(forge(cx)?.create().await?)
    }
}

pub fn forge(cx: &Context) -> Result<&dyn Forge> {
    (cx.ports.forge.as_deref())
        .ok_or_else(|| StepError::refused("the file has no `gitops.forge`", "put it back"))
}
