//! Port 6443 on each control plane and on the VIP, all leading to the one real API server.
//!
//! Bytes are forwarded as they are, so clients meet the API server's own TLS and it sees their
//! certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::config::Vip;
use super::control_plane::{API_PORT, ControlPlane};
use super::world::{Members, changed};
use crate::moment;

const POLL: Duration = Duration::from_millis(50);
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

/// An address, and the node that answers for it. When either changes, connections are cut.
type Door = (Ipv4Addr, String);

pub async fn run(
    control_plane: Arc<ControlPlane>,
    mut members: watch::Receiver<Members>,
    mut vip: watch::Receiver<Option<Vip>>,
) {
    let mut certified = BTreeSet::new();
    let mut open = BTreeMap::<Door, JoinSet<()>>::new();
    loop {
        let wanted = doors(
            &members.borrow_and_update(),
            vip.borrow_and_update().as_ref(),
        );
        let addresses: BTreeSet<_> = wanted.iter().map(|&(address, _)| address).collect();
        if !addresses.is_subset(&certified) {
            certified.extend(addresses);
            if let Err(error) = control_plane.certify(&certified) {
                tracing::error!(%error, "cannot reissue the API server's certificate");
            }
        }
        open.retain(|door, _| wanted.contains(door));
        for door @ (address, _) in wanted {
            open.entry(door)
                .or_insert_with(|| JoinSet::from_iter([keep_open(control_plane.clone(), address)]));
        }
        tokio::select! {
            () = changed(&mut members) => {}
            () = changed(&mut vip) => {}
        }
    }
}

fn doors(members: &Members, vip: Option<&Vip>) -> BTreeSet<Door> {
    let mut doors = BTreeSet::new();
    for member in members.iter().filter(|member| member.serves_api) {
        let held = vip.filter(|vip| vip.holder == member.name);
        let addresses = held.map(|vip| vip.address).into_iter();
        for address in addresses.chain(member.front).chain([member.door]) {
            if address.is_loopback() {
                doors.insert((address, member.name.clone()));
            }
        }
    }
    doors
}

async fn keep_open(control_plane: Arc<ControlPlane>, address: Ipv4Addr) {
    // A closed port tells clients to try again. A wrong certificate would tell them to give up.
    while !control_plane.presents_certificate_for(address).await {
        sleep(POLL).await;
    }
    loop {
        let Err(error) = listen(address, control_plane.config().address).await;
        tracing::warn!(%address, %error, "cannot serve the Kubernetes API");
        sleep(REOPEN_PAUSE).await;
    }
}

async fn listen(address: Ipv4Addr, server: Ipv4Addr) -> io::Result<std::convert::Infallible> {
    let listener = TcpListener::bind((address, API_PORT)).await?;
    moment::note("api-opened", &address.to_string());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                connections.spawn(forward(accepted?.0, server));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, server: Ipv4Addr) -> io::Result<()> {
    let mut server = TcpStream::connect((server, API_PORT)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::Member;
    use butler_model::Role;

    fn addresses(vip: [u8; 4], holder: &str) -> Vec<String> {
        let members = Members::from_iter([
            Member::example("cp", 1, Role::ControlPlane),
            Member::example("worker", 2, Role::Worker),
        ]);
        let vip = Vip {
            address: vip.into(),
            holder: holder.to_owned(),
        };
        let doors = doors(&members, Some(&vip));
        doors.iter().map(|door| door.0.to_string()).collect()
    }

    #[test]
    fn the_vip_answers_only_while_its_holder_serves_the_api() {
        assert_eq!(addresses([127, 0, 1, 9], "cp"), ["127.0.1.1", "127.0.1.9"]);
        assert_eq!(addresses([127, 0, 1, 9], "worker"), ["127.0.1.1"]);
        assert_eq!(addresses([127, 0, 1, 9], "gone"), ["127.0.1.1"]);
    }

    #[test]
    fn nothing_opens_outside_loopback() {
        assert_eq!(addresses([0, 0, 0, 0], "cp"), ["127.0.1.1"]);
    }
}
