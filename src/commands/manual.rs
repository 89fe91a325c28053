//! `butler completions` and `butler man`.

use std::path::PathBuf;

use clap_complete::Shell;
use clap_mangen::Man;

use crate::terminal::failure::Failure;
use crate::terminal::output;

#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell to write for
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(Debug, clap::Args)]
pub struct Pages {
    /// Write a page for every command into this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn completions(
    mut command: clap::Command,
    Completions { shell }: Completions,
) -> Result<(), Failure> {
    // clap_complete panics when it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "butler", &mut script);
    output::raw(&script)
}

pub fn man(command: clap::Command, Pages { dir }: Pages) -> Result<(), Failure> {
    let Some(dir) = dir else {
        let mut page = Vec::new();
        Man::new(command).render(&mut page).map_err(Failure::new)?;
        return output::raw(&page);
    };
    std::fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(command, &dir))
        .map_err(|error| {
            Failure::new(format!("cannot write to {}: {error}", dir.display()))
                .hint("name a folder that you can write to")
        })
}
