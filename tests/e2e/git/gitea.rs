//! Real Gitea on loopback, over HTTPS and SSH. The adapters' tests use this file too.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::conda::{install, succeed};

const PACKAGE: &str = "gitea==1.25.5";
/// Nothing else in the tests uses it, so a port that is free stays so until Gitea takes it.
const ADDRESS: &str = "127.0.0.22";
pub const USER: &str = "ops";

/// Dropping it ends the server.
pub struct Gitea {
    folder: TempDir,
    server: Child,
    client: reqwest::Client,
    /// With a final slash.
    pub https: String,
    pub ssh: String,
    pub token: String,
    pub host_key: String,
}

impl Gitea {
    pub async fn start() -> Self {
        let folder = TempDir::with_prefix("butler-gitea-").unwrap();
        let (home, program) = (folder.path(), install(PACKAGE).join("gitea"));
        let client = make_certificates(home);
        let host_key = make_key(&home.join("host-key"));
        let listeners = [(); 2].map(|()| TcpListener::bind((ADDRESS, 0)).unwrap());
        let [web, ssh] = listeners.map(|it| it.local_addr().unwrap());
        fs::write(home.join("app.ini"), settings(home, web, ssh.port())).unwrap();

        let command = |program: &Path| {
            let mut command = Command::new(program);
            (command.env_clear().env("PATH", path()).env("HOME", home))
                .env("GITEA_WORK_DIR", home)
                .env("GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT", "true")
                .current_dir(home);
            command
        };
        let gitea = |arguments: &str| {
            let mut gitea = command(&program);
            succeed(
                gitea
                    .args(["--config", "app.ini"])
                    .args(arguments.split(' ')),
            )
        };
        gitea("migrate");
        let created = gitea(&format!(
            "admin user create --username {USER} --email ops@example.net --random-password \
             --must-change-password=false --access-token --access-token-scopes \
             write:repository,write:user,write:organization"
        ));
        let mut words = created.split_whitespace();
        let token = words.find(|it| it.len() == 40 && it.bytes().all(|b| b.is_ascii_hexdigit()));
        // The pipe closes however this process ends, and the server goes with it.
        let log = File::create(home.join("log.txt")).unwrap();
        let server = command(Path::new("/bin/sh"))
            .args([
                "-c",
                r#""$0" --config app.ini web & read _; kill -9 $!; wait"#,
            ])
            .arg(&program)
            .stdin(Stdio::piped())
            .stderr(log.try_clone().unwrap())
            .stdout(log)
            .spawn();
        let gitea = Self {
            server: server.unwrap(),
            client,
            https: format!("https://{web}/"),
            ssh: format!("ssh://git@{ssh}/"),
            token: token.expect("a token").to_owned(),
            host_key,
            folder,
        };
        let deadline = Instant::now() + Duration::from_secs(300);
        while [web, ssh]
            .iter()
            .any(|it| std::net::TcpStream::connect(it).is_err())
        {
            assert!(Instant::now() < deadline, "Gitea did not start");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        gitea
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes a request such as `GET user`, which has to succeed.
    pub async fn call(&self, line: &str, body: Value) -> Value {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}api/v1/{path}", self.https);
        let request = self.client.request(method.parse().unwrap(), url);
        let response = request
            .bearer_auth(&self.token)
            .json(&body)
            .send()
            .await
            .unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{line}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Lets nobody push to the branch.
    pub async fn protect(&self, repository: &str, branch: &str) {
        let rule = json!({"rule_name": branch, "enable_push": false});
        (self.call(&format!("POST repos/{repository}/branch_protections"), rule)).await;
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.server.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.file("log.txt"));
            eprintln!("--- Gitea's log\n{}", log.unwrap_or_default());
        }
    }
}

/// This process's PATH, and after it an ssh if it has none.
pub fn path() -> OsString {
    let mut folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    if which::which("ssh").is_err() {
        folders.push(install("openssh"));
    }
    std::env::join_paths(folders).unwrap()
}

/// Writes a private key, and returns the public one.
pub fn make_key(file: &Path) -> String {
    let mut keygen = Command::new("ssh-keygen");
    succeed(
        keygen
            .env("PATH", path())
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"])
            .arg(file),
    );
    fs::read_to_string(file.with_extension("pub"))
        .unwrap()
        .trim()
        .to_owned()
}

/// Writes ca.pem and the server's certificate, and returns a client that trusts them.
fn make_certificates(home: &Path) -> reqwest::Client {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "Test authority");
    let ca =
        rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let server = rcgen::CertificateParams::new([ADDRESS.to_owned()]).unwrap();
    fs::write(home.join("ca.pem"), ca.pem()).unwrap();
    fs::write(
        home.join("cert.pem"),
        server.signed_by(&key, &ca).unwrap().pem(),
    )
    .unwrap();
    fs::write(home.join("key.pem"), key.serialize_pem()).unwrap();

    let mut roots = rustls::RootCertStore::empty();
    roots.add(ca.der().clone()).unwrap();
    #[expect(deprecated, reason = "as in the product")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls =
        rustls::ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let tls = tls
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(tls);
    client.build().unwrap()
}

/// Offline, and with nothing running that the tests do not use.
fn settings(home: &Path, web: std::net::SocketAddr, ssh_port: u16) -> String {
    let (home, port) = (home.display(), web.port());
    format!(
        "\
WORK_PATH = {home}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
PROTOCOL = https
HTTP_ADDR = {ADDRESS}
HTTP_PORT = {port}
ROOT_URL = https://{web}/
LOCAL_ROOT_URL = https://{web}/
CERT_FILE = {home}/cert.pem
KEY_FILE = {home}/key.pem
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = {ADDRESS}
SSH_LISTEN_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {home}/host-key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 2
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"
    )
}
