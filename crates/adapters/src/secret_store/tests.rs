//! The vault on real files, plain and encrypted.

use std::os::unix::fs::PermissionsExt;

use std::fs::{self, File};
use std::path::Path;

use age::pq::Identity;
use sha2::Sha256;

use super::snapshot::BBOLT_MAGIC;
use super::*;
use butler_spec::Credential;

fn plain(folder: impl AsRef<Path>) -> FolderStore {
    FolderStore(EncryptedDir::new(folder.as_ref(), Keyring::of(None)))
}

fn with_trailer(database: &[u8]) -> Vec<u8> {
    [database, &Sha256::digest(database)].concat()
}

fn snapshot(filler: u8) -> Vec<u8> {
    with_trailer(&[&[0; 16][..], &BBOLT_MAGIC, &[filler; 100_000]].concat())
}

fn streamed(bytes: &[u8]) -> ByteStream {
    let chunks = bytes.chunks(4099).map(|c| Ok(Bytes::copy_from_slice(c)));
    stream::iter(chunks.collect::<Vec<_>>()).boxed()
}

#[test]
fn files_are_private_and_may_be_absent() {
    let root = tempfile::tempdir().unwrap();
    let secret_store = plain(root.path().join("lab"));
    let file = SecretFile::Secrets;
    assert!(secret_store.read(file).unwrap().is_none());
    secret_store.write(file, &"key".into()).unwrap();
    assert_eq!(
        secret_store.read(file).unwrap().unwrap().expose_secret(),
        "key"
    );
    let metadata = fs::metadata(secret_store.location(file)).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    for _ in 0..2 {
        secret_store.remove(file).unwrap();
    }
    assert!(secret_store.read(file).unwrap().is_none());
}

#[tokio::test]
async fn a_snapshot_never_replaces_another() {
    let root = tempfile::tempdir().unwrap();
    let secret_store = plain(root.path());
    let expected = [
        (snapshot(1), "snapshots/etcd.db"),
        (snapshot(2), "snapshots/etcd-2.db"),
    ];
    for (content, file) in &expected {
        let saved = secret_store
            .save_snapshot("etcd", streamed(content))
            .await
            .unwrap();
        assert_eq!(
            (saved.file.as_str(), saved.digest),
            (*file, Digest::of(content))
        );
        assert_eq!(saved.bytes, content.len() as u64);
    }
    for (content, file) in expected {
        assert_eq!(fs::read(root.path().join(file)).unwrap(), content);
    }
}

#[tokio::test]
async fn only_the_very_snapshot_that_was_saved_is_read_back() {
    let root = tempfile::tempdir().unwrap();
    let secret_store = plain(root.path());
    assert_eq!(secret_store.snapshots(), Ok(vec![]));
    let saved = secret_store
        .save_snapshot("new", streamed(&snapshot(1)))
        .await
        .unwrap();
    assert_eq!(
        secret_store.examine_snapshot(&saved.file).as_ref(),
        Ok(&saved)
    );
    let pieces = secret_store
        .open_snapshot(&saved.file, saved.digest)
        .await
        .unwrap();
    let pieces: Vec<_> = pieces.try_collect().await.unwrap();
    assert_eq!(pieces.concat(), snapshot(1));

    File::create(root.path().join("snapshots/old.db")).unwrap();
    let listed = secret_store.snapshots().unwrap();
    let listed = Vec::from_iter(listed.iter().map(|it| (it.name.as_str(), it.bytes)));
    assert_eq!(
        listed,
        [("snapshots/new.db", saved.bytes), ("snapshots/old.db", 0)]
    );
    for (file, clue) in [
        ("snapshots/new.db", "no longer"),
        ("snapshots/old.db", "damaged"),
        ("snapshots/gone.db", "does not exist"),
    ] {
        let error = secret_store
            .open_snapshot(file, Digest::ZERO)
            .await
            .err()
            .unwrap();
        assert!(matches!(error, PortError::Refused { cause, .. } if cause.contains(clue)));
    }
}

#[tokio::test]
async fn an_unsound_snapshot_is_not_kept() {
    let root = tempfile::tempdir().unwrap();
    let secret_store = plain(root.path());
    let mut flipped = snapshot(1);
    flipped[5000] ^= 1;
    let lost = stream::iter([Err(PortError::Unavailable("lost".into()))]);
    for content in [
        streamed(&[]),
        streamed(&snapshot(1)[..70_000]),
        streamed(&flipped),
        streamed(&with_trailer(&[7; 4096])),
        streamed(&snapshot(1)).chain(lost).boxed(),
    ] {
        assert!(secret_store.save_snapshot("etcd", content).await.is_err());
        assert_eq!(root.path().join(SNAPSHOTS).read_dir().unwrap().count(), 0);
    }
}

const CANARY: &str = "CANARY-secret";

/// A new key, and the folder as its owner sees it.
fn keyed(folder: &Path) -> (Recipients, EncryptedDir) {
    let key = Identity::generate();
    let file = format!(
        "# made for a test\r\n{}\r\n",
        key.to_string().expose_secret()
    );
    let keyring = Keyring::of(Some(Credential::Literal(file.into())));
    let recipients = Recipients::from_iter([key.to_public().to_string()]);
    (recipients, EncryptedDir::new(folder, keyring))
}

fn names() -> [String; 4] {
    let digest = Digest::of(CANARY);
    let (addon, secrets) = (format!("addons/{digest}"), "secrets.yaml".to_owned());
    [addon, secrets, "snapshots/a.db".into(), Item::spec(digest)]
}

fn fill(encrypted_dir: &EncryptedDir) {
    for name in names() {
        let modified = Some(jiff::Timestamp::UNIX_EPOCH);
        encrypted_dir
            .put(&name, CANARY.as_bytes(), modified)
            .unwrap();
    }
}

fn assert_readable(encrypted_dir: &EncryptedDir) {
    let items = encrypted_dir.items().unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|it| &*it.name)), names());
    for item in items {
        assert_eq!(
            encrypted_dir.read(&item.name).unwrap().unwrap(),
            CANARY.as_bytes()
        );
        assert_eq!(item.modified, jiff::Timestamp::UNIX_EPOCH);
    }
}

fn has_plaintext(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.any(|it| has_plaintext(&it.unwrap().path())),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains("CANARY"),
    }
}

#[test]
fn encrypting_is_finished_from_wherever_it_stopped() {
    // Each file in turn has its encrypted copy, and then loses its plain one.
    for done in 0..=2 * names().len() {
        let root = tempfile::tempdir().unwrap();
        let (recipients, encrypted_dir) = keyed(root.path());
        fill(&encrypted_dir);
        encrypted_dir.readdress(&recipients).unwrap();
        for (step, name) in names()
            .iter()
            .flat_map(|it| [it, it])
            .take(done)
            .enumerate()
        {
            match step % 2 {
                0 => {
                    (encrypted_dir.put(name, CANARY.as_bytes(), Some(jiff::Timestamp::UNIX_EPOCH)))
                        .unwrap()
                }
                _ => fs::remove_file(root.path().join(name)).unwrap(),
            }
        }
        assert_readable(&encrypted_dir);
        assert_eq!(
            (encrypted_dir.settle(), encrypted_dir.settle()),
            (Ok(4), Ok(0))
        );
        assert_readable(&encrypted_dir);
        assert!(!has_plaintext(root.path()));
    }
}

#[test]
fn recipients_change_but_never_to_lock_out_whoever_changes_them() {
    let root = tempfile::tempdir().unwrap();
    let [(first, leaver), (second, joiner)] = [(); 2].map(|()| keyed(root.path()));
    leaver.readdress(&first).unwrap();
    fill(&leaver);
    let refusal = joiner.read("secrets.yaml").unwrap_err().to_string();
    assert!(
        refusal.contains("not encrypted to your age key"),
        "{refusal}"
    );

    leaver.readdress(&second).unwrap();
    let refusal = leaver.settle().unwrap_err().to_string();
    assert!(refusal.contains("not among the recipients"), "{refusal}");
    assert_readable(&leaver);

    let both = format!("{first}{second}");
    leaver.readdress(&both.lines().collect()).unwrap();
    leaver.settle().unwrap();
    joiner.readdress(&second).unwrap();
    joiner.settle().unwrap();
    assert_readable(&joiner);
    assert!(names().iter().all(|name| leaver.read(name).is_err()));
}

#[test]
fn a_plain_file_that_differs_from_its_encrypted_twin_is_kept_encrypted() {
    let root = tempfile::tempdir().unwrap();
    let (recipients, encrypted_dir) = keyed(root.path());
    encrypted_dir.readdress(&recipients).unwrap();
    fill(&encrypted_dir);
    fs::write(root.path().join("secrets.yaml"), "CANARY-other").unwrap();
    assert_eq!(encrypted_dir.settle(), Ok(1));
    assert_readable(&encrypted_dir);
    assert!(!has_plaintext(root.path()));
    let kept = format!(
        "damaged/{}-secrets.yaml",
        Digest::of("CANARY-other").short()
    );
    assert_eq!(encrypted_dir.read(&kept).unwrap().unwrap(), b"CANARY-other");
}

#[tokio::test]
async fn an_encrypted_snapshot_has_the_digest_of_its_content_and_shows_damage() {
    let root = tempfile::tempdir().unwrap();
    let (recipients, encrypted_dir) = keyed(root.path());
    encrypted_dir.readdress(&recipients).unwrap();
    let (secret_store, content) = (FolderStore(encrypted_dir), snapshot(1));
    for expected in ["snapshots/a.db", "snapshots/a-2.db"] {
        let saved = secret_store
            .save_snapshot("a", streamed(&content))
            .await
            .unwrap();
        assert_eq!(
            (&*saved.file, saved.digest),
            (expected, Digest::of(&content))
        );
        let pieces = secret_store
            .open_snapshot(&saved.file, saved.digest)
            .await
            .unwrap();
        assert_eq!(
            pieces.try_collect::<Vec<_>>().await.unwrap().concat(),
            content
        );
    }
    let path = root.path().join("snapshots/a.db.age");
    let stored = fs::read(&path).unwrap();
    assert!(stored.starts_with(b"age-encryption.org/v1"));
    fs::write(&path, &stored[..stored.len() - 1]).unwrap();
    let refusal = secret_store
        .examine_snapshot("snapshots/a.db")
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("damaged"), "{refusal}");
}

#[test]
fn no_name_leads_out_of_the_folder() {
    for name in [
        "../x",
        "/etc/x",
        "snapshots/../x.db",
        "snapshots/.db",
        "specs/x.json",
        "lock",
        "",
    ] {
        assert!(!Item::is_name(name), "{name}");
    }
}

#[test]
fn a_spec_is_checked_against_its_name_and_mended_by_keeping_it_again() {
    let root = tempfile::tempdir().unwrap();
    let secret_store = plain(root.path());
    let digest = secret_store.keep_spec(b"{}").unwrap();
    fs::write(root.path().join(Item::spec(digest)), "[]").unwrap();
    let verdict = secret_store.spec(digest).unwrap_err().to_string();
    assert!(verdict.ends_with("does not match its name"), "{verdict}");
    secret_store.keep_spec(b"{}").unwrap();
    assert_eq!(secret_store.spec(digest).unwrap(), b"{}");
}
