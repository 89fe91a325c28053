//! Installing from the makers' release.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::GzDecoder;
use sha2::{Digest as _, Sha256};

use super::catalog::Release;
use crate::child::Workspace;
use crate::{file_error, http};
use butler_model::Digest;
use butler_ports::{PortError, Result};

const DEADLINE: Duration = Duration::from_secs(900);
const STALL: Duration = Duration::from_secs(60);

/// Leaves the program in `staging` once its checksum is right, and returns its path.
pub async fn stage(release: &Release, staging: &Workspace) -> Result<PathBuf> {
    let client = client(&release.folder)?;
    let url = |file| format!("{}/{file}", release.folder);

    let listing = staging.path().join("checksums");
    fetch(&client, &url(&release.checksums), &listing).await?;
    let listing = fs::read(&listing).map_err(file_error("read", &listing))?;
    let published = checksum_of(&release.file, &String::from_utf8_lossy(&listing));
    let published = published.ok_or_else(|| {
        let listing = url(&release.checksums);
        PortError::Unavailable(format!("{listing} has no checksum for {}", release.file))
    })?;

    let download = staging.path().join("download");
    let actual = fetch(&client, &url(&release.file), &download).await?;
    if actual != published {
        return Err(PortError::Unavailable(format!(
            "{} has the checksum {actual}, but its makers publish {published}",
            url(&release.file)
        )));
    }

    let program = staging.path().join("from-release");
    match &release.member {
        Some(member) => extract(&download, member, &program),
        None => fs::rename(&download, &program),
    }
    .and_then(|()| fs::set_permissions(&program, Permissions::from_mode(0o755)))
    .map_err(file_error("unpack", Path::new(&release.file)))?;
    Ok(program)
}

fn client(folder: &str) -> Result<reqwest::Client> {
    let builder = http::builder(None)?.timeout(DEADLINE).read_timeout(STALL);
    http::build(if folder.starts_with("http://127.0.0.1:") {
        builder.no_proxy()
    } else {
        // No redirect may leave TLS.
        builder.https_only(true)
    })
}

async fn fetch(client: &reqwest::Client, url: &str, path: &Path) -> Result<Digest> {
    tracing::debug!(url, "downloading");
    let lost = |error| http::transport_error(url, &error);
    let mut response = client.get(url).send().await.map_err(lost)?;
    if !response.status().is_success() {
        let status = response.status();
        return Err(PortError::Unavailable(format!("{url} answered {status}")));
    }
    let mut file = File::create(path).map_err(file_error("create", path))?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        hasher.update(&chunk);
        file.write_all(&chunk).map_err(file_error("write", path))?;
    }
    Ok(<[u8; 32]>::from(hasher.finalize()).into())
}

/// Reads the output of `sha256sum`, or a file that holds one checksum and nothing else.
fn checksum_of(file: &str, listing: &str) -> Option<Digest> {
    listing.trim().parse().ok().or_else(|| {
        listing.lines().find_map(|line| {
            let (digest, name) = line.trim().split_once(char::is_whitespace)?;
            (name.trim_start_matches([' ', '*']) == file).then(|| digest.parse().ok())?
        })
    })
}

fn extract(archive: &Path, member: &str, program: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        if path.strip_prefix(".").unwrap_or(&path) == Path::new(member) {
            return io::copy(&mut entry, &mut File::create(program)?).map(drop);
        }
    }
    Err(io::Error::other(format!("it holds no {member}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_are_found_by_exact_name_or_alone() {
        let (ours, other) = (Digest::of("ours"), Digest::of("other"));
        let listing = format!("{other}  tool.tar.gz.sbom\n{ours} *tool.tar.gz\n");
        assert_eq!(checksum_of("tool.tar.gz", &listing), Some(ours));
        assert_eq!(checksum_of("tool", &listing), None);
        assert_eq!(checksum_of("tool", &format!("{ours}\n")), Some(ours));
        assert_eq!(checksum_of("tool", "<html>Sign in</html>"), None);
    }
}
