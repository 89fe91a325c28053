//! The same cluster from a careful script: real talosctl, kubectl, helm and flux, in the order of
//! their guides. It handles the machines all at once, and never sleeps but between two looks.

mod hypervisor;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::{Lab, tool};
use crate::meter::Span;
use crate::setting::{CONTROL_PLANES, Setting};
use butler_spec::BootFrom;
use hypervisor::{HOSTS, Hypervisor};

const TIMEOUT: Duration = Duration::from_secs(300);

struct Script<'a> {
    lab: &'a Lab,
    hypervisor: Hypervisor,
    vip: String,
    image: String,
    installer: String,
    chart: String,
    /// The flags that lead `flux bootstrap git` to the repository.
    git: String,
    git_token: String,
}

/// The time that it takes. Its author's files are written beforehand.
pub fn run(lab: &Lab, setting: Setting) -> Span {
    let script = Script::prepare(lab, setting.from);
    Span::of(|| {
        let nodes = script.provision(setting);
        let (control_planes, workers) = nodes.split_at(CONTROL_PLANES as usize);
        script.install_talos(control_planes, workers);
        script.connect_network(control_planes, workers);
        script.run(&format!(
            "flux bootstrap git {} --path clusters/lab --token-auth",
            script.git
        ));
    })
}

impl<'a> Script<'a> {
    fn prepare(lab: &'a Lab, from: BootFrom) -> Self {
        // For kube-vip's manifest and the chart's values, which are the same for both.
        lab.butler("render").ok();
        let (sandbox, spec) = (
            lab.sandbox(),
            lab.butler("validate -o json --show-secrets").json(),
        );
        let supplied = lab.butler("sandbox enroll lab -o json").json();
        let [schematic, version] =
            ["schematic", "version"].map(|it| spec["talos"][it].as_str().unwrap());
        let cluster = &sandbox.clusters[0];
        let patch = json!({
            "machine": {"kubelet": {"nodeIP": {"validSubnets": ["0.0.0.0/0", format!("!{}/32", cluster.vip)]}}},
            "cluster": {"network": {"cni": {"name": "none"}, "podSubnets": ["10.16.0.0/16"]}},
        });
        lab.write("patch.yaml", &patch.to_string());
        Self {
            lab,
            hypervisor: Hypervisor::of(lab, from),
            vip: cluster.vip.clone(),
            // The sandbox reads the version from these, and fetches nothing.
            image: format!(
                "https://factory.invalid/image/{schematic}/{version}/nocloud-amd64.{}",
                from.extension()
            ),
            installer: format!("factory.invalid/nocloud-installer/{schematic}:{version}"),
            chart: supplied["network"]["cni"]["chart"].as_str().unwrap().into(),
            git: format!(
                "--url {} --ca-file {}",
                cluster.git_url,
                sandbox.git.ca_file.display()
            ),
            git_token: lab.read(&sandbox.git.token_file),
        }
    }

    /// Returns the addresses, control planes first. The names are butler's, and so are the delays.
    fn provision(&self, setting: Setting) -> Vec<String> {
        together(HOSTS, |host| self.hypervisor.download(host, &self.image));
        let control_planes = (1..=CONTROL_PLANES).map(|n| format!("lab-cp-{n}"));
        let workers = (1..=setting.workers()).map(|n| format!("lab-worker-{n}"));
        together(
            control_planes.chain(workers).enumerate(),
            |(index, name)| {
                self.hypervisor
                    .launch(HOSTS[index % HOSTS.len()], 100 + index, &name)
            },
        )
    }

    fn install_talos(&self, control_planes: &[String], workers: &[String]) {
        let Self { vip, installer, .. } = self;
        self.run(&format!(
            "talosctl gen config lab https://{vip}:6443 --install-image {installer} \
             --kubernetes-version 1.36.3 --config-patch @patch.yaml"
        ));
        let files = [(control_planes, "controlplane"), (workers, "worker")];
        let nodes = files
            .iter()
            .flat_map(|(nodes, file)| nodes.iter().map(move |it| (it, file)));
        together(nodes, |(node, file)| {
            self.retry(&format!(
                "talosctl apply-config --insecure -n {node} -f {file}.yaml"
            ));
        });
        let first = &control_planes[0];
        self.retry(&format!("talosctl -e {first} -n {first} bootstrap"));
        self.retry(&format!(
            "talosctl -e {first} -n {first} kubeconfig kubeconfig"
        ));
    }

    fn connect_network(&self, control_planes: &[String], workers: &[String]) {
        let direct = format!("kubectl -s https://{}:6443", control_planes[0]);
        self.retry(&format!("{direct} get --raw /readyz"));
        self.run(&format!("{direct} apply -f rendered/network/kube-vip.yaml"));
        let nodes = control_planes.len() + workers.len();
        poll(|| {
            let listed = self.attempt("kubectl get nodes -o name").ok()?;
            (listed.lines().count() == nodes).then_some(())
        });
        let role = "node-role.kubernetes.io";
        self.run(&format!(
            "kubectl label nodes -l {role}/control-plane kube-ovn/role=master"
        ));
        self.run(&format!(
            "kubectl label nodes -l !{role}/control-plane {role}/worker="
        ));
        self.run(&format!(
            "helm install kube-ovn {} -n kube-system -f rendered/network/cni-values.yaml \
             --set MASTER_NODES= --wait",
            self.chart
        ));
        self.run("kubectl wait nodes --all --for condition=Ready --timeout 5m");
    }

    fn run(&self, line: &str) {
        if let Err(complaint) = self.attempt(line) {
            panic!("`{line}` failed: {complaint}");
        }
    }

    fn retry(&self, line: &str) {
        poll(|| self.attempt(line).ok());
    }

    fn attempt(&self, line: &str) -> Result<String, String> {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false => Err(text(&output.stderr)),
        }
    }

    fn command(&self, line: &str) -> Command {
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = self.lab.command(tool(program), arguments);
        command
            .env("HOME", self.lab.path("home"))
            .env("KUBECONFIG", self.lab.path("kubeconfig"))
            .env("TALOSCONFIG", self.lab.path("talosconfig"))
            .env("GIT_PASSWORD", &self.git_token);
        command
    }
}

/// Looks once a second.
fn poll<T>(look: impl Fn() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < TIMEOUT, "the baseline is stuck");
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn together<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}
