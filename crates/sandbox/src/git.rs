//! Real Git repositories behind `git http-backend`, HTTPS and a token.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use url::Url;

use super::https;
use super::pki::Authority;
use butler_os::{fs, process};

const PORT: u16 = 8443;
const MAX_REQUEST_BYTES: usize = 256 << 20;

/// The request headers that `git http-backend` reads, and the variables it reads them from.
const CGI_HEADERS: [(&str, &str); 3] = [
    ("content-type", "CONTENT_TYPE"),
    ("content-encoding", "HTTP_CONTENT_ENCODING"),
    ("git-protocol", "GIT_PROTOCOL"),
];

/// Protects a branch where the big Git hosts do: after the push has been received.
const PRE_RECEIVE: &str = r#"#!/bin/sh
while read -r _ _ ref; do
  if [ "$ref" = "refs/heads/$PROTECTED_BRANCH" ]; then
    echo "$PROTECTED_BRANCH is a protected branch" >&2
    exit 1
  fi
done
"#;

/// What the host refuses, in every repository.
#[derive(Clone, Default)]
pub struct Rules {
    pub read_only: bool,
    pub protected: Option<String>,
}

type Reply = Response<Full<Bytes>>;

/// A Git host. Dropping it stops the server and keeps the repositories.
pub struct GitServer {
    host: Arc<Host>,
    address: SocketAddr,
    ca_file: PathBuf,
    creating: Mutex<()>,
    _serving: JoinSet<std::convert::Infallible>,
}

impl GitServer {
    /// Serves the repositories under `dir` on port 8443 of `address`.
    pub async fn start(dir: &Path, address: Ipv4Addr, git: &Path) -> io::Result<Self> {
        let listener = TcpListener::bind((address, PORT)).await?;
        let dir = std::path::absolute(dir)?;
        let host = Arc::new(Host {
            git: git.to_owned(),
            root: dir.join("repositories"),
            hooks: dir.join("hooks"),
            token: random_token()?,
            rules: Default::default(),
        });
        fs::create_private_dir(&host.root)?;
        fs::create_private_dir(&host.hooks)?;
        let hook = host.hooks.join("pre-receive");
        std::fs::write(&hook, PRE_RECEIVE)?;
        std::fs::set_permissions(hook, Permissions::from_mode(0o700))?;

        let authority = Authority::generate("butler sandbox Git").map_err(io::Error::other)?;
        let tls = authority
            .server("git", [address])
            .and_then(|identity| identity.server_config(None))
            .map_err(io::Error::other)?;
        let ca_file = dir.join("ca.crt");
        fs::write_private(&ca_file, authority.certificate().as_bytes())?;

        let mut serving = JoinSet::new();
        serving.spawn(https::serve(listener, tls, {
            let host = host.clone();
            move |request| {
                let host = host.clone();
                async move { Ok(host.answer(request).await) }
            }
        }));
        Ok(Self {
            host,
            address: (address, PORT).into(),
            ca_file,
            creating: Mutex::default(),
            _serving: serving,
        })
    }

    /// The URL of the repository called `name`, which is created empty if it is missing.
    pub async fn repository(&self, name: &str) -> io::Result<Url> {
        if !is_repository_name(name) {
            let rule = "use letters, digits, `-`, `_` and `.`";
            let message = format!("{name:?} cannot name a repository: {rule}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let path = self.host.root.join(format!("{name}.git"));
        let _creating = self.creating.lock().await;
        if !path.exists() {
            self.host.create(&path).await?;
        }
        Url::parse(&format!("https://{}/{name}.git", self.address)).map_err(io::Error::other)
    }

    pub fn enforce(&self, rules: Rules) {
        *self.host.rules.lock() = rules;
    }

    /// The password that every request needs, under any user name.
    pub fn token(&self) -> &str {
        &self.host.token
    }

    /// The certificate of the authority that signed the server's.
    pub fn ca_file(&self) -> &Path {
        &self.ca_file
    }
}

/// Prepares `git` to run without the user's configuration, credentials or proxies.
pub(super) fn isolated(git: &Path) -> Command {
    let mut command = process::command(git);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_TERMINAL_PROMPT", "0");
    command
}

struct Host {
    git: PathBuf,
    root: PathBuf,
    hooks: PathBuf,
    token: String,
    rules: parking_lot::Mutex<Rules>,
}

impl Host {
    async fn create(&self, path: &Path) -> io::Result<()> {
        let draft = tempfile::tempdir_in(&self.root)?;
        let output = isolated(&self.git)
            .args(["init", "--bare", "--template=", "--initial-branch=main"])
            .arg(draft.path())
            .output()
            .await?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("git init: {}", said.trim())));
        }
        std::fs::rename(draft.keep(), path)
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, MAX_REQUEST_BYTES).collect().await else {
            return refusal(StatusCode::PAYLOAD_TOO_LARGE);
        };
        if password(&head.headers).as_ref() != Some(&self.token) {
            let mut reply = refusal(StatusCode::UNAUTHORIZED);
            let challenge = HeaderValue::from_static("Basic realm=\"butler sandbox\"");
            reply.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            return reply;
        }
        if !is_smart_path(head.uri.path()) {
            return refusal(StatusCode::NOT_FOUND);
        }
        if self.rules.lock().read_only && head.uri.to_string().ends_with("git-receive-pack") {
            return refusal(StatusCode::FORBIDDEN);
        }
        self.backend(&head, body.to_bytes())
            .await
            .unwrap_or_else(|error| {
                tracing::warn!(%error, "git http-backend failed");
                refusal(StatusCode::INTERNAL_SERVER_ERROR)
            })
    }

    async fn backend(&self, head: &Parts, body: Bytes) -> io::Result<Reply> {
        let headers = CGI_HEADERS.iter().filter_map(|(header, variable)| {
            Some((variable, head.headers.get(*header)?.to_str().ok()?))
        });
        let mut command = isolated(&self.git);
        if let Some(branch) = &self.rules.lock().protected {
            let mut setting = OsString::from("core.hooksPath=");
            setting.push(&self.hooks);
            command
                .arg("-c")
                .arg(setting)
                .env("PROTECTED_BRANCH", branch);
        }
        let mut child = command
            .args(["-c", "receive.autogc=false", "http-backend"])
            .env("GIT_PROJECT_ROOT", &self.root)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            // The backend accepts pushes only from a named user.
            .env("REMOTE_USER", "git")
            .env("REQUEST_METHOD", head.method.as_str())
            .env("PATH_INFO", head.uri.path())
            .env("QUERY_STRING", head.uri.query().unwrap_or_default())
            .env("CONTENT_LENGTH", body.len().to_string())
            .envs(headers)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let feed = async move { stdin.write_all(&body).await };
        // A backend that refuses a request stops reading it, and its reply says why.
        let (_, output) = tokio::join!(feed, child.wait_with_output());
        cgi_reply(output?.stdout.into()).ok_or_else(|| io::Error::other("malformed CGI reply"))
    }
}

fn random_token() -> io::Result<String> {
    let mut bytes = [0; 20];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}

fn is_repository_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// Like the big Git hosts, this one speaks only the smart protocol.
fn is_smart_path(path: &str) -> bool {
    let parts = path.strip_prefix('/').and_then(|path| path.split_once('/'));
    matches!(
        parts,
        Some((name, "info/refs" | "git-upload-pack" | "git-receive-pack"))
            if is_repository_name(name)
    )
}

fn password(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
    let (_user, password) = pair.split_once(':')?;
    scheme
        .eq_ignore_ascii_case("basic")
        .then(|| password.to_owned())
}

fn refusal(status: StatusCode) -> Reply {
    let mut reply = Response::new(Full::from(format!("{status}\n")));
    *reply.status_mut() = status;
    reply
}

fn cgi_reply(mut output: Bytes) -> Option<Reply> {
    const BLANK_LINE: &[u8] = b"\r\n\r\n";
    let end = output
        .windows(BLANK_LINE.len())
        .position(|window| window == BLANK_LINE)?;
    let head = output.split_to(end + BLANK_LINE.len());
    let mut reply = Response::builder();
    for line in str::from_utf8(&head).ok()?.trim_end().lines() {
        reply = match line.split_once(": ")? {
            ("Status", status) => reply.status(status.split(' ').next()?),
            (name, value) => reply.header(name, value),
        };
    }
    reply.body(Full::new(output)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_smart_protocol_of_a_plain_name_is_served() {
        assert!(is_smart_path("/lab.git/info/refs"));
        assert!(is_smart_path("/lab/git-receive-pack"));
        assert!(!is_smart_path("/lab.git/config"));
        assert!(!is_smart_path("/../info/refs"));
        assert!(!is_smart_path("/a/b.git/info/refs"));
    }

    #[test]
    fn the_password_is_everything_after_the_first_colon() {
        let read = |value: String| {
            password(&HeaderMap::from_iter([(
                AUTHORIZATION,
                value.parse().unwrap(),
            )]))
        };
        let pair = BASE64.encode("git:to:ken");
        assert_eq!(read(format!("Basic {pair}")).as_deref(), Some("to:ken"));
        assert_eq!(read(format!("Bearer {pair}")), None);
        assert_eq!(read("Basic !".to_owned()), None);
    }

    #[test]
    fn a_cgi_status_becomes_the_reply_status() {
        let reply = cgi_reply("Status: 404 Not Found\r\nPragma: no-cache\r\n\r\n".into()).unwrap();
        assert_eq!(reply.status(), StatusCode::NOT_FOUND);
        assert_eq!(reply.headers()["pragma"], "no-cache");
        assert!(cgi_reply("fatal".into()).is_none());
    }
}
