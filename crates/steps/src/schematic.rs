//! The Image Factory knows the cluster's list of extensions, and so can serve images for it.

use std::time::Duration;

use super::{Context, Gap, Observation, Past, Result, Step, StepError};
use butler_model::{Digest, kind};
use butler_spec::{Timeouts, schematic};

pub struct Schematic;

impl Step for Schematic {
    type Kind = kind::Schematic;
    const ACTION: &str = "uploading";
    const ADVICE: &str = "this computer must reach `talos.factory`";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.machine.0
    }

    async fn intend(&self, cx: &Context, _: Option<&Digest>) -> Result<Digest> {
        Ok(cx.spec.talos.schematic)
    }

    /// Not every factory can be asked for a schematic. Its answer to the upload is the proof.
    async fn observe(
        &self,
        _: &Context,
        _: &Digest,
        past: Past<'_, ()>,
    ) -> Result<Observation<()>> {
        Ok(match past.accepted || past.proof.is_some() {
            true => Observation::Done(()),
            false => Observation::ABSENT,
        })
    }

    async fn apply(&self, cx: &Context, id: &Digest, _: &Gap) -> Result<()> {
        let talos = &cx.spec.talos;
        let text = schematic(&talos.options.extensions);
        match cx
            .ports
            .sources
            .upload_schematic(&talos.factory, &text)
            .await?
        {
            given if given == *id => Ok(()),
            given => Err(StepError::refused(
                format!("the factory calls it {given}, where butler expected {id}"),
                "put the factory's id in `talos.schematic`, in place of `talos.extensions`",
            )),
        }
    }
}
