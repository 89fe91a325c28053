//! The script's calls to the Proxmox API, as curl would make them.

use reqwest::{Certificate, Client, Method};
use serde_json::Value as Json;
use tokio::runtime::Runtime;

use super::poll;
use crate::lab::Lab;

pub const HOSTS: [&str; 3] = ["pve1", "pve2", "pve3"];

pub struct Hypervisor {
    runtime: Runtime,
    client: Client,
    endpoint: String,
    token: String,
}

impl Hypervisor {
    pub fn of(lab: &Lab) -> Self {
        let access = lab.sandbox().proxmox;
        #[expect(deprecated, reason = "all of butler's TLS is built on ring")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let authority = Certificate::from_pem(lab.read(&access.ca_file).as_bytes()).unwrap();
        let client = Client::builder().tls_certs_only([authority]).no_proxy();
        Self {
            runtime: Runtime::new().unwrap(),
            client: client.build().unwrap(),
            endpoint: access.endpoint,
            token: lab.read(&access.token_file),
        }
    }

    pub fn download(&self, host: &str, url: &str) {
        let form = [("content", "iso"), ("filename", "talos.iso"), ("url", url)];
        self.perform(host, "storage/local/download-url", &form);
    }

    /// Creates and starts a VM, and returns its address once the guest agent has one.
    pub fn launch(&self, host: &str, vmid: usize, name: &str) -> String {
        let id = vmid.to_string();
        let form = [
            ("vmid", id.as_str()),
            ("name", name),
            ("agent", "1"),
            ("cpu", "host"),
            ("cores", "2"),
            ("memory", "4096"),
            ("scsihw", "virtio-scsi-pci"),
            ("scsi0", "local-lvm:20"),
            ("ide2", "local:iso/talos.iso,media=cdrom"),
            ("boot", "order=scsi0;ide2"),
            ("net0", "virtio,bridge=vmbr0"),
        ];
        self.perform(host, "qemu", &form);
        self.perform(host, &format!("qemu/{id}/status/start"), &[]);
        let path = format!("qemu/{id}/agent/network-get-interfaces");
        poll(|| {
            let reply = self.call(Method::GET, host, &path, &[]);
            let mut cards = reply["result"].as_array()?.iter();
            let card = cards.find(|it| it["name"] == "eth0")?;
            card["ip-addresses"][0]["ip-address"]
                .as_str()
                .map(Into::into)
        })
    }

    fn perform(&self, host: &str, path: &str, form: &[(&str, &str)]) {
        let task = self.call(Method::POST, host, path, form);
        let status = format!("tasks/{}/status", task.as_str().unwrap());
        let exit = poll(|| {
            let task = self.call(Method::GET, host, &status, &[]);
            task.get("exitstatus").cloned()
        });
        assert_eq!(exit, "OK");
    }

    /// Null if it fails.
    fn call(&self, method: Method, host: &str, path: &str, form: &[(&str, &str)]) -> Json {
        let url = format!("{}api2/json/nodes/{host}/{path}", self.endpoint);
        let request = (self.client.request(method, url).form(form))
            .header("authorization", format!("PVEAPIToken={}", self.token));
        let reply = async { request.send().await?.json::<Json>().await };
        self.runtime.block_on(reply).unwrap()["data"].take()
    }
}
