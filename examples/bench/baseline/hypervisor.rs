//! The script's calls to the Proxmox API, as curl would make them.

use reqwest::{Certificate, Client, Method};
use serde_json::Value as Json;
use tokio::runtime::Runtime;

use super::poll;
use crate::lab::Lab;
use butler_spec::BootFrom;

pub const HOSTS: [&str; 3] = ["pve1", "pve2", "pve3"];

pub struct Hypervisor {
    runtime: Runtime,
    client: Client,
    endpoint: String,
    token: String,
    from: BootFrom,
}

impl Hypervisor {
    pub fn of(lab: &Lab, from: BootFrom) -> Self {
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
            from,
        }
    }

    pub fn download(&self, host: &str, url: &str) {
        let (content, file) = match self.from {
            BootFrom::Disk => ("import", "talos.qcow2"),
            BootFrom::Iso => ("iso", "talos.iso"),
        };
        let form = [("content", content), ("filename", file), ("url", url)];
        self.perform(Method::POST, host, "storage/local/download-url", &form);
    }

    /// Creates and starts a VM, and returns its address once the guest agent has one.
    pub fn launch(&self, host: &str, vmid: usize, name: &str) -> String {
        let id = vmid.to_string();
        let mut form = vec![
            ("vmid", id.as_str()),
            ("name", name),
            ("agent", "1"),
            ("cpu", "host"),
            ("cores", "2"),
            ("memory", "4096"),
            ("scsihw", "virtio-scsi-pci"),
            ("net0", "virtio,bridge=vmbr0"),
        ];
        form.extend_from_slice(match self.from {
            BootFrom::Disk => &[
                ("scsi0", "local-lvm:0,import-from=local:import/talos.qcow2"),
                ("boot", "order=scsi0"),
            ],
            BootFrom::Iso => &[
                ("scsi0", "local-lvm:20"),
                ("ide2", "local:iso/talos.iso,media=cdrom"),
                ("boot", "order=scsi0;ide2"),
            ],
        });
        self.perform(Method::POST, host, "qemu", &form);
        if self.from == BootFrom::Disk {
            let size = [("disk", "scsi0"), ("size", "20G")];
            self.perform(Method::PUT, host, &format!("qemu/{id}/resize"), &size);
        }
        self.perform(Method::POST, host, &format!("qemu/{id}/status/start"), &[]);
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

    fn perform(&self, method: Method, host: &str, path: &str, form: &[(&str, &str)]) {
        let task = self.call(method, host, path, form);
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
