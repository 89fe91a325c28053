//! A cluster of the check's own. Child processes change it, and this process looks at the result.

use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;
use serde_json::Value as Json;

use super::child::Child;
use super::derive::Literals;
use crate::setup::clusters::Selected;
use crate::setup::file::ClusterFile;
use crate::setup::global::Global;
use crate::setup::sandbox;
use crate::setup::scratch::Scratch;
use crate::setup::wiring::Site;
use crate::terminal::failure::Failure;
use crate::terminal::output::Format;
use butler_model::State;
use butler_os::fs::write_private;
use butler_os::process;
use butler_ports::{Inspectors, Ports};
use butler_spec::Spec;

pub struct Throwaway<'a> {
    /// The user's options, which also say where the sandbox is.
    global: &'a Global,
    literals: &'a Literals,
    json: Json,
    file: ClusterFile,
    state_dir: PathBuf,
    pub cluster: Selected,
}

/// The journal as it is now, and the means to look behind it.
pub struct View {
    pub spec: Spec,
    pub state: State,
    pub ports: Ports,
    pub inspectors: Inspectors,
    pub scratch: Scratch,
}

impl<'a> Throwaway<'a> {
    /// Checks the file, and does not write it yet. Its state goes beside it.
    pub fn new(
        global: &'a Global,
        literals: &'a Literals,
        path: &Path,
        json: Json,
    ) -> Result<Self, Failure> {
        let text = format!("{:#}", literals.inlined(&json));
        let file = ClusterFile::from_text(path.into(), &text)?;
        let own = Global {
            file: Some(path.into()),
            state_dir: path.with_file_name("state"),
            output: Format::Text,
            ..*global
        };
        Ok(Self {
            global,
            literals,
            json,
            cluster: Selected::of(&own, &file),
            file,
            state_dir: own.state_dir,
        })
    }

    pub fn save(&self) -> Result<(), Failure> {
        let path = self.file.path();
        write_private(path, format!("{:#}\n", self.json).as_bytes())
            .map_err(super::cannot("write", path))
    }

    pub fn name(&self) -> &str {
        self.file.name()
    }

    /// The options with which a user can look at it.
    pub fn options(&self) -> String {
        let (file, state) = (self.file.path().display(), self.state_dir.display());
        format!("-f {file} --state-dir {state}")
    }

    /// As far as it is known without asking anybody.
    pub fn preview(&self) -> Result<Spec, Failure> {
        Ok(self.file.preview(None)?.spec)
    }

    pub async fn site(&self) -> Result<Site, Failure> {
        let recorded = self.cluster.recorded_spec(&self.cluster.state()?)?;
        Site::of(self.global, &self.file, recorded.as_ref()).await
    }

    pub async fn view(&self) -> Result<View, Failure> {
        self.view_of(self.site().await?)
    }

    pub fn view_of(&self, site: Site) -> Result<View, Failure> {
        let scratch = Scratch::temporary()?;
        let (ports, inspectors) = site.adapters(self.global, &self.cluster, &scratch.0)?;
        Ok(View {
            spec: site.spec,
            state: self.cluster.state()?,
            ports,
            inspectors,
            scratch,
        })
    }

    /// `arguments` are split at spaces.
    pub fn start(&self, arguments: &str) -> Result<Child, Failure> {
        self.start_with(arguments, None)
    }

    pub async fn run(&self, arguments: &str) -> Result<(), Failure> {
        self.start(arguments)?.finish().await
    }

    pub fn start_with(&self, arguments: &str, path: Option<&Path>) -> Result<Child, Failure> {
        let mut command = process::command(executable()?);
        command
            .arg0("butler")
            .arg("--file")
            .arg(self.file.path())
            .arg("--state-dir")
            .arg(&self.state_dir)
            .args(["--output", "json"])
            .args(self.global.offline.then_some("--offline"))
            .args((0..self.global.verbose).map(|_| "--verbose"))
            .args(arguments.split(' '))
            .args(path)
            .env("BUTLER_SANDBOX_DIR", sandbox::dir(self.global))
            .env("NO_COLOR", "1");
        for (variable, secret) in &self.literals.0 {
            command.env(variable, secret.expose_secret());
        }
        Child::start(arguments, command)
    }
}

fn executable() -> Result<PathBuf, Failure> {
    // On Linux this outlasts an upgrade of butler during the run.
    let running = Path::new("/proc/self/exe");
    match running.exists() {
        true => Ok(running.into()),
        false => std::env::current_exe()
            .map_err(|error| Failure::new(format!("cannot find butler's executable: {error}"))),
    }
}
