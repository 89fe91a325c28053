//! The help and docs/cli.md keep up with the command line.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Command;

use super::EXAMPLES;
use crate::terminal::failure::Exit;
use butler_ports::Check;

const DOCS: &str = include_str!("../../docs/cli.md");

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|it| !it.is_hide_set())
}

/// The command and all below it.
fn family(command: &Command) -> Vec<&Command> {
    [command]
        .into_iter()
        .chain(visible(command).flat_map(family))
        .collect()
}

fn section(heading: &str) -> &'static str {
    let (_, rest) = (DOCS.split_once(&format!("# {heading}\n")))
        .unwrap_or_else(|| panic!("docs/cli.md has no section {heading}"));
    rest.split("\n##").next().unwrap()
}

/// The first cell of each row of a section's tables.
fn terms(section: &str) -> impl Iterator<Item = &str> {
    let cells = section
        .lines()
        .filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
    cells.filter(|cell| cell.starts_with('`'))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
}

fn documented_flags(section: &str) -> BTreeSet<String> {
    let flags = terms(section)
        .flat_map(words)
        .filter(|word| word.starts_with('-'));
    flags.map(str::to_owned).collect()
}

fn flags<'a>(commands: impl IntoIterator<Item = &'a Command>) -> BTreeSet<String> {
    let arguments = commands.into_iter().flat_map(Command::get_arguments);
    let spellings = arguments.filter(|it| !it.is_hide_set()).flat_map(|it| {
        let short = it.get_short().map(|short| format!("-{short}"));
        short
            .into_iter()
            .chain(it.get_long().map(|long| format!("--{long}")))
    });
    spellings.collect()
}

#[test]
fn every_command_has_examples_and_every_example_parses() {
    for command in family(&super::command()) {
        let help = command.get_after_help().unwrap().to_string();
        assert!(
            help.contains("\n  butler "),
            "{} has no example",
            command.get_name()
        );
    }
    for example in EXAMPLES.lines() {
        let words = example
            .split(' ')
            .take_while(|word| !["|", ">"].contains(word));
        super::command().try_get_matches_from(words).expect(example);
    }
}

#[test]
fn the_docs_have_every_command_and_flag_and_no_other() {
    let root = super::command();
    let mut global = flags([&root]);
    global.extend(["-h", "--help", "-V", "--version"].map(String::from));
    assert_eq!(documented_flags(section("Global options")), global);

    let headings: BTreeSet<_> = DOCS
        .lines()
        .filter_map(|it| it.strip_prefix("### butler "))
        .collect();
    assert_eq!(headings, visible(&root).map(Command::get_name).collect());
    for command in visible(&root) {
        let name = command.get_name();
        let section = section(&format!("butler {name}"));
        assert_eq!(documented_flags(section), flags(family(command)), "{name}");
        for below in &family(command)[1..] {
            let below = below.get_name();
            assert!(
                terms(section).flat_map(words).any(|it| it == below),
                "{name} {below}"
            );
        }
    }
}

#[test]
fn the_docs_have_every_check_and_exit_code() {
    let listed = |heading| Vec::from_iter(terms(section(heading)).map(|it| it.replace('`', "")));
    assert_eq!(listed("Checks"), Check::ALL.map(Check::name));
    let exits = [
        Exit::Failed,
        Exit::BadInput,
        Exit::Pending,
        Exit::Interrupted,
    ];
    let codes = [0].into_iter().chain(exits.map(|exit| exit as u8));
    assert_eq!(
        listed("Exit codes"),
        Vec::from_iter(codes.map(|it| it.to_string()))
    );
}

#[test]
fn the_docs_have_every_variable_that_butler_reads() {
    fn variables(path: &Path, found: &mut BTreeSet<String>) {
        if path.is_dir() {
            return (path.read_dir().unwrap()).for_each(|it| variables(&it.unwrap().path(), found));
        }
        let source = std::fs::read_to_string(path).unwrap_or_default();
        let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        if !path.ends_with("tests.rs") {
            let ours = words(product).filter(|word| word.starts_with("BUTLER_"));
            found.extend(ours.map(str::to_owned));
        }
    }
    let mut found = BTreeSet::new();
    for layer in ["src", "crates/adapters/src"] {
        variables(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join(layer),
            &mut found,
        );
    }
    let documented = terms(section("Environment")).flat_map(words);
    let documented = documented.filter(|word| word.starts_with("BUTLER_"));
    assert_eq!(found, documented.map(str::to_owned).collect());
}
