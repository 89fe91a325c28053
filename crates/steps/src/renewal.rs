//! When the certificate in the talosconfig or the kubeconfig has to be issued again.

use secrecy::SecretString;

use super::{Context, Observation, Past, Result};
use butler_manifests::certificates::{self, Certificate, Validity};
use butler_ports::SecretFile;

/// Judges a file that is right in every other way. `fresh` is what a new one would be; it is
/// awaited only for a certificate that is due, and still works.
pub async fn observe(
    cx: &Context,
    (file, content): (SecretFile, &SecretString),
    past: &Past<'_, ()>,
    fresh: impl Future<Output = Result<SecretString>>,
) -> Result<Observation<()>> {
    if cx.purpose.renews && !past.accepted {
        return Ok(Observation::drifted("a new certificate was asked for"));
    }
    let now = cx.ports.clock.now();
    let read = |content: &_| certificates::within(file, content, &cx.spec.name, now).pop();
    // One that was issued a moment ago is as good as can be had.
    let Some(held) = read(content).filter(|_| !past.accepted) else {
        return Ok(Observation::Done(()));
    };
    let is_better = |fresh: Certificate| held.is_outlasted_by(&fresh, now);
    let is_due = match held.state {
        Validity::Valid => false,
        Validity::Expiring => read(&fresh.await?).is_some_and(is_better),
        Validity::Expired | Validity::Unreadable => true,
    };
    Ok(match is_due {
        true => Observation::drifted(format!("its certificate {}", held.fate())),
        false => Observation::Done(()),
    })
}
