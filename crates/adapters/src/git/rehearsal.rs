//! Asks the server whether it would take a push, and leaves nothing there.
//!
//! `git push --dry-run` stops before the server's hooks, which is where branches are protected. So
//! this sends what git never would: the branch's last move, once more. The hooks judge it as any
//! push. If they let it through, it fails because the branch is no longer where the move began. No
//! object is sent, no ref changes, and nothing that follows a push is set off.

use std::path::Path;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::child::Run;
use crate::{http, mentions};
use butler_ports::Result;

const TIMEOUT: Duration = Duration::from_secs(30);

/// How servers say that a rule, and not the stale start, stopped a push.
const BY_RULE: &[&str] = &[
    "declined",
    "protected",
    "not allowed",
    "denied",
    "prohibited",
];

pub struct Move<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub reference: &'a str,
    pub empty_pack: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ruling {
    Unopposed,
    /// With the server's words.
    Declined(String),
    /// The reply was no report on the move.
    Unclear,
}

impl Move<'_> {
    fn request(&self) -> Vec<u8> {
        let Self {
            from,
            to,
            reference,
            empty_pack,
        } = self;
        let command = format!("{from} {to} {reference}\0report-status side-band-64k");
        let head = format!("{:04x}{command}0000", command.len() + 4);
        [head.as_bytes(), empty_pack].concat()
    }
}

pub async fn over_ssh(receive_pack: Run<'_>, last: Move<'_>) -> Ruling {
    let request = last.request();
    let Ok(output) = receive_pack.stdin(&request).output().await else {
        return Ruling::Unclear;
    };
    // Here the server lists its refs first.
    let listing: usize = packets(&output.stdout).map(|it| it.len() + 4).sum();
    ruling(
        output.stdout.get(listing + 4..).unwrap_or_default(),
        last.reference,
    )
}

pub async fn over_https(
    url: &Url,
    (username, token): (&str, &SecretString),
    ca_file: Option<&Path>,
    last: Move<'_>,
) -> Result<Ruling> {
    let request = http::for_git(url, ca_file)?
        .post(format!(
            "{}/git-receive-pack",
            url.as_str().trim_end_matches('/')
        ))
        .basic_auth(username, Some(token.expose_secret()))
        .header(CONTENT_TYPE, "application/x-git-receive-pack-request")
        .body(last.request())
        .timeout(TIMEOUT);
    // git itself has just been let in, so a failure here says nothing about a real push.
    let reply = async { request.send().await?.error_for_status()?.bytes().await };
    Ok((reply.await).map_or(Ruling::Unclear, |reply| ruling(&reply, last.reference)))
}

fn ruling(reply: &[u8], reference: &str) -> Ruling {
    let band = |wanted: u8| -> Vec<u8> {
        let payloads = packets(reply).filter_map(|packet| packet.strip_prefix(&[wanted]));
        payloads.flatten().copied().collect()
    };
    let (report, remarks) = (band(1), band(2));
    for line in packets(&report).map(String::from_utf8_lossy) {
        match line.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["ng", name, reason] if name == reference && mentions(reason, BY_RULE) => {
                let remarks = String::from_utf8_lossy(&remarks);
                let words: Vec<_> = remarks.split_whitespace().collect();
                return Ruling::Declined(format!("{} ({reason})", words.join(" ")));
            }
            ["ng", name, _] | ["ok", name] if name == reference => return Ruling::Unopposed,
            _ => {}
        }
    }
    Ruling::Unclear
}

/// Each starts with its length in four hex digits, which count themselves. `0000` ends them.
fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from_str_radix(str::from_utf8(bytes.get(..4)?).ok()?, 16).ok()?;
        let (packet, rest) = bytes.split_at_checked(length)?;
        bytes = rest;
        packet.get(4..)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(text: &str) -> String {
        format!("{:04x}{text}", text.len() + 4)
    }

    fn ruling_on(status: &str) -> Ruling {
        let report = packet("unpack ok\n") + &packet(status) + "0000";
        let reply = packet("\x02No,\nnever.\n") + &packet(&format!("\x01{report}")) + "0000";
        ruling(reply.as_bytes(), "refs/heads/denied")
    }

    #[test]
    fn only_a_rule_counts_against_the_push() {
        assert_eq!(
            ruling_on("ng refs/heads/denied pre-receive hook declined\n"),
            Ruling::Declined("No, never. (pre-receive hook declined)".into())
        );
        assert_eq!(
            ruling_on("ng refs/heads/denied failed to update ref\n"),
            Ruling::Unopposed
        );
        assert_eq!(
            ruling_on("ng refs/heads/other hook declined\n"),
            Ruling::Unclear
        );
        for reply in ["", "<html>", "0003", "ffffshort"] {
            assert_eq!(ruling(reply.as_bytes(), "refs/heads/main"), Ruling::Unclear);
        }
    }
}
