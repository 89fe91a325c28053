use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::Response;
use tempfile::TempDir;

use super::*;
use crate::testing::{script, serve};
use butler_model::Digest;

const PINNED: Version = Version::new(4, 2, 0);
const PROGRAM: &str = "the program";

/// A machine with an empty PATH and an empty cache.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn toolbox(&self, offline: bool) -> Toolbox {
        Toolbox {
            search_path: Some(self.0.path().into()),
            cache: Cache::locate(|_| Some(self.0.path().join("cache").into())),
            talosctl: None,
            ..Toolbox::new(offline, |_| {})
        }
    }

    fn put_on_path(&self, name: &str, body: &str) -> PathBuf {
        let path = self.0.path().join(name);
        script(&path, body);
        path
    }
}

/// Helm's makers, on loopback.
struct Makers {
    folder: String,
    downloads: Arc<AtomicUsize>,
}

impl Makers {
    async fn publishing(checksum: impl FnOnce(&[u8]) -> Digest) -> Self {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
        for (path, content) in [("linux/LICENSE", "terms"), ("linux/helm", PROGRAM)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive
                .append_data(&mut header, path, content.as_bytes())
                .unwrap();
        }
        let archive = Bytes::from(archive.into_inner().unwrap().finish().unwrap());
        let listing = Bytes::from(format!("{}  helm.tar.gz\n", checksum(&archive)));
        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&downloads);
        let address = serve(move |request| {
            if request.uri() == "/sums" {
                return Response::new(listing.clone());
            }
            counter.fetch_add(1, Ordering::SeqCst);
            Response::new(archive.clone())
        });
        let folder = format!("http://{}", address.await);
        Self { folder, downloads }
    }

    async fn honest() -> Self {
        Self::publishing(|archive| Digest::of(archive)).await
    }

    fn helm(&self) -> Wanted {
        Wanted {
            tool: Tool::Helm,
            versions: Tool::Helm.accepted(),
            package: Tool::Helm.package(),
            release: Some(Release {
                version: PINNED,
                folder: self.folder.clone(),
                file: "helm.tar.gz".into(),
                checksums: "sums".into(),
                member: Some("linux/helm".into()),
            }),
        }
    }
}

#[tokio::test]
async fn a_suitable_program_on_path_is_asked_its_version_once() {
    let machine = Machine::new();
    let helm = machine.put_on_path("helm", r#"echo asked >> "$0.log"; echo v3.19.0+g3d8990f"#);
    let toolbox = machine.toolbox(true);
    for _ in 0..2 {
        assert_eq!(toolbox.find(Tool::Helm).await.unwrap(), helm);
    }
    assert_eq!(
        fs::read_to_string(helm.with_extension("log")).unwrap(),
        "asked\n"
    );
}

#[tokio::test]
async fn offline_names_the_program_that_is_too_old() {
    let machine = Machine::new();
    machine.put_on_path("helm", "echo v3.12.3");
    let error = machine.toolbox(true).find(Tool::Helm).await.unwrap_err();
    assert!(matches!(error, PortError::Refused { .. }));
    for part in ["helm 3.13 or later", "is 3.12.3", "--offline"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[tokio::test]
async fn talosctl_must_know_the_target() {
    let machine = Machine::new();
    let talosctl = machine.put_on_path("talosctl", "echo Talos v1.11.0");
    let toolbox = machine.toolbox(true);
    assert_eq!(
        (toolbox.talosctl_for(Version::new(1, 11, 6)).await).map(|it| it.path),
        Ok(talosctl)
    );
    let error = toolbox
        .talosctl_for(Version::new(1, 13, 0))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("talosctl 1.13 or later"),
        "{error}"
    );
}

#[tokio::test]
async fn talosctl_follows_the_cluster_as_far_as_it_can() {
    const FORMAT: Version = Version::new(1, 12, 6);
    const TALOS: Version = Version::new(1, 14, 9);
    let machine = Machine::new();
    machine.put_on_path("talosctl", "echo Talos v1.12.1");
    let chosen = async |offline| {
        let toolbox = machine.toolbox(offline).following(TALOS);
        toolbox
            .talosctl_for(FORMAT)
            .await
            .unwrap()
            .version
            .to_string()
    };
    assert_eq!(chosen(true).await, "1.12.1");

    // It stands in for conda, which leaves the package's program under `--prefix`.
    let conda = r#"for word; do [ "$last" = --prefix ] && prefix=$word; last=$word; done
/bin/mkdir -p "$prefix/bin"
printf '#!/bin/sh\necho Talos v%s\n' "${last#*==}" > "$prefix/bin/talosctl"
/bin/chmod +x "$prefix/bin/talosctl""#;
    machine.put_on_path("conda", conda);
    let older = Version::new(1, 13, 2);
    let toolbox = machine.toolbox(false).following(older);
    assert_eq!(toolbox.talosctl_for(FORMAT).await.unwrap().version, older);
    assert_eq!(chosen(true).await, "1.13.2");

    let cache = toolbox.cache.as_ref().unwrap();
    cache.note_miss(Tool::Talosctl, TALOS);
    assert_eq!(chosen(false).await, "1.13.2");
    let mark = fs::File::open(machine.0.path().join("cache/tools/missed-talosctl-1.14.9"));
    mark.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(chosen(false).await, "1.14.9");
}

#[tokio::test]
async fn a_named_talosctl_is_the_only_one() {
    let machine = Machine::new();
    machine.put_on_path("talosctl", "echo Talos v1.14.0");
    let path = machine.put_on_path("mine", "echo Talos v1.12.1");
    let toolbox = Toolbox {
        talosctl: Some(path.clone()),
        ..machine.toolbox(false).following(Version::new(1, 14, 0))
    };
    assert_eq!(toolbox.find(Tool::Talosctl).await, Ok(path));
    let error = toolbox
        .talosctl_for(Version::new(1, 13, 0))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("mine is 1.12.1"), "{error}");
}

#[tokio::test]
async fn racing_butlers_download_once_and_clear_a_killed_ones_remains() {
    let (machine, makers) = (Machine::new(), Makers::honest().await);
    let remains = machine.0.path().join("cache/tools/staging/job-killed");
    fs::create_dir_all(&remains).unwrap();

    let butlers = (0..4).map(|_| async { machine.toolbox(false).resolve(&makers.helm()).await });
    for program in futures::future::try_join_all(butlers).await.unwrap() {
        assert_eq!(fs::read_to_string(program.path).unwrap(), PROGRAM);
    }
    assert_eq!(makers.downloads.load(Ordering::SeqCst), 1);
    assert!(!remains.exists());
    assert!(machine.toolbox(true).find(Tool::Helm).await.is_ok());
}

#[tokio::test]
async fn a_download_with_the_wrong_checksum_is_not_kept() {
    let (machine, makers) = (Machine::new(), Makers::publishing(|_| Digest::ZERO).await);
    let error = machine
        .toolbox(false)
        .resolve(&makers.helm())
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("but its makers publish"),
        "{error}"
    );
    assert!(machine.toolbox(true).find(Tool::Helm).await.is_err());
}

#[tokio::test]
async fn a_package_that_conda_lacks_comes_from_its_makers() {
    let (machine, makers) = (Machine::new(), Makers::honest().await);
    let conda = machine.put_on_path("conda", r#"echo "$@" > "$0.log"; exit 1"#);
    let program = machine
        .toolbox(false)
        .resolve(&makers.helm())
        .await
        .unwrap();
    assert_eq!(fs::read_to_string(program.path).unwrap(), PROGRAM);
    let asked = fs::read_to_string(conda.with_extension("log")).unwrap();
    assert!(asked.contains("kubernetes-helm==4.2.0"), "{asked}");
}

#[test]
fn the_cache_follows_the_environment() {
    let helm = |variables: &[(&str, &str)]| {
        let lookup = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        Cache::locate(lookup).map(|cache| cache.path(Tool::Helm, PINNED))
    };
    let under = |root: &str| Some(Path::new(root).join("tools/helm-4.2.0/helm"));
    let all = [
        ("BUTLER_CACHE_DIR", "/b"),
        ("XDG_CACHE_HOME", "/x"),
        ("HOME", "/h"),
    ];
    assert_eq!(helm(&all), under("/b"));
    assert_eq!(helm(&all[1..]), under("/x/butler"));
    assert_eq!(helm(&all[2..]), under("/h/.cache/butler"));
    assert_eq!(helm(&[("HOME", "")]), None);
}
