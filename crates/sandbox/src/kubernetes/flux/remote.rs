//! Reads a Git repository with real `git`, and only ever from this machine.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tempfile::TempDir;
use url::Url;

use crate::git;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Like Flux, it has only the Secret's key, and trusts only the Secret's hosts.
const SSH: &str = "exec ssh -F /dev/null -i identity -o IdentitiesOnly=yes -o BatchMode=yes \
                   -o StrictHostKeyChecking=yes -o UserKnownHostsFile=known_hosts \
                   -o GlobalKnownHostsFile=/dev/null -o UpdateHostKeys=no";

/// The regular files of one commit, by path.
pub type Files = BTreeMap<String, Vec<u8>>;

/// An HTTP, HTTPS or SSH URL whose host is a loopback address.
#[derive(Debug)]
pub struct LocalUrl(Url);

impl LocalUrl {
    /// A name is refused too, since it could resolve to anything.
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let local = url.host_str()?.parse::<Ipv4Addr>().ok()?.is_loopback();
        (local && matches!(url.scheme(), "http" | "https" | "ssh")).then_some(Self(url))
    }

    pub fn is_ssh(&self) -> bool {
        self.0.scheme() == "ssh"
    }
}

/// The content of a GitRepository's Secret.
#[derive(Default)]
pub struct Credentials {
    pub login: Option<(String, String)>,
    pub authority: Option<String>,
    /// A private key, and the known hosts.
    pub ssh: Option<(String, String)>,
}

pub struct Remote<'a> {
    git: &'a Path,
    url: LocalUrl,
    settings: Vec<(&'static str, String)>,
    scratch: TempDir,
}

impl<'a> Remote<'a> {
    /// Works in a directory under `dir`, which goes when this does.
    pub fn new(
        git: &'a Path,
        dir: &Path,
        url: LocalUrl,
        credentials: Credentials,
    ) -> io::Result<Self> {
        let scratch = TempDir::with_prefix_in("flux-", dir)?;
        let mut settings = vec![
            // A redirect could lead off this machine.
            ("http.followRedirects", "false".to_owned()),
            ("maintenance.auto", "false".to_owned()),
            // The original protocol lists references in one request.
            ("protocol.version", "0".to_owned()),
            ("core.sshCommand", SSH.to_owned()),
            ("ssh.variant", "ssh".to_owned()),
        ];
        if let Some((identity, known_hosts)) = credentials.ssh {
            std::fs::write(scratch.path().join("known_hosts"), known_hosts)?;
            let file = scratch.path().join("identity");
            std::fs::write(&file, identity)?;
            std::fs::set_permissions(file, Permissions::from_mode(0o600))?;
        }
        if let Some((user, password)) = credentials.login {
            let pair = BASE64.encode(format!("{user}:{password}"));
            settings.push(("http.extraHeader", format!("Authorization: Basic {pair}")));
        }
        if let Some(authority) = credentials.authority {
            let file = scratch.path().join("ca.crt");
            std::fs::write(&file, authority)?;
            settings.push(("http.sslCAInfo", file.to_string_lossy().into_owned()));
            // Loading the system's authorities as well would be most of what a poll costs.
            let nowhere = scratch.path().to_string_lossy().into_owned();
            settings.push(("http.sslCAPath", nowhere));
        }
        Ok(Self {
            git,
            url,
            settings,
            scratch,
        })
    }

    /// The object that a full reference name points at.
    pub async fn resolve(&self, reference: &str) -> io::Result<String> {
        let listing = self.run(&["ls-remote", self.url.0.as_str()]).await?;
        let listing = String::from_utf8_lossy(&listing);
        let mut entries = listing.lines().filter_map(|line| line.split_once('\t'));
        match entries.find(|&(_, name)| name == reference) {
            Some((object, _)) => Ok(object.to_owned()),
            None => Err(io::Error::other(format!(
                "couldn't find remote ref {reference:?}"
            ))),
        }
    }

    /// The commit at a reference that [`Self::resolve`] found, and its tree as a tar archive.
    pub async fn fetch(&self, reference: &str) -> io::Result<(String, Vec<u8>)> {
        self.run(&["init", "--bare", "--template="]).await?;
        let url = self.url.0.as_str();
        self.run(&["fetch", "--depth=1", "--", url, reference])
            .await?;
        let commit = self.run(&["rev-parse", "FETCH_HEAD^{commit}"]).await?;
        let commit = String::from_utf8_lossy(&commit).trim().to_owned();
        let archive = self.run(&["archive", "--format=tar", &commit]).await?;
        Ok((commit, archive))
    }

    async fn run(&self, arguments: &[&str]) -> io::Result<Vec<u8>> {
        let mut command = git::isolated(self.git);
        command
            .args(arguments)
            .current_dir(self.scratch.path())
            // Otherwise git would read the configuration of any repository around the sandbox.
            .env("GIT_DIR", self.scratch.path())
            .env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        let output = tokio::time::timeout(TIMEOUT, command.output()).await??;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        // git answers a refused login by asking for another, and then complains that it cannot.
        Err(io::Error::other(if said.contains("prompts disabled") {
            "authentication required"
        } else {
            said.trim().trim_start_matches("fatal: ")
        }))
    }
}

/// Reads an archive into memory, where no link or `..` in a manifest can reach a real file.
pub fn unpack(archive: &[u8]) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            files.insert(entry.path()?.to_string_lossy().into_owned(), content);
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_are_local() {
        assert!(LocalUrl::parse("https://127.8.0.1:8443/lab.git").is_some());
        assert!(LocalUrl::parse("ssh://git@127.8.0.1:2222/lab.git").is_some());
        for url in [
            "https://git.example.net/lab.git",
            "https://192.0.2.1/lab.git",
            "https://127.0.0.1@git.example.net/lab.git",
            "https://127.0.0.1.example.net/lab.git",
            "ssh://git@git.example.net/lab.git",
            "file:///srv/lab.git",
        ] {
            assert!(LocalUrl::parse(url).is_none(), "{url}");
        }
    }
}
