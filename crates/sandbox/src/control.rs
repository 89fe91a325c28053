//! The control channel: one JSON request and one JSON reply on each connection.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use url::Url;

use super::fault::Fault;
use super::fleet::Pace;
use super::report::Services;
use super::standalone::MachineCommand;

/// Each is answered with a `Result` whose error is text.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Ping,
    Enroll { cluster: String, pace: Option<Pace> },
    Balance { cluster: String, address: Ipv4Addr },
    Inspect,
    Fault(Fault),
    Machine(MachineCommand),
    Stop,
}

/// The reply to [`Request::Enroll`].
#[derive(Serialize, Deserialize)]
pub struct Enrolled {
    pub services: Services,
    pub vip: Ipv4Addr,
    pub git_url: Url,
    pub charts: PathBuf,
}

pub async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    check_peer(stream)?;
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    check_peer(stream)?;
    let mut message = Vec::new();
    stream.read_to_end(&mut message).await?;
    Ok(serde_json::from_slice(&message)?)
}

fn check_peer(stream: &UnixStream) -> io::Result<()> {
    if stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        "it belongs to another user",
    ))
}
