//! A claim, written into the free text that a hypervisor keeps for each machine.

use serde_json::json;

use butler_model::Claim;

const PREFIX: &str = "butler-claim: ";

pub fn notes(claim: &Claim) -> String {
    format!(
        "Created by butler, which reads the next line. Add your own notes below it.\n\n\
         {PREFIX}{}\n",
        json!(claim)
    )
}

pub fn find(notes: &str) -> Option<Claim> {
    (notes.lines()).find_map(|line| serde_json::from_str(line.trim().strip_prefix(PREFIX)?).ok())
}
