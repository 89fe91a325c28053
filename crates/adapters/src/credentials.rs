//! Reads the credentials that the file names.

use std::env::{self, VarError};
use std::fs;

use secrecy::{ExposeSecret, SecretString};

use super::file_error;
use butler_ports::{PortError, Result};
use butler_spec::Credential;

/// The credential exactly as given, apart from a file's final line end. An empty one is an error.
pub fn read(credential: &Credential) -> Result<SecretString> {
    let (secret, source) = match credential {
        Credential::Literal(secret) => (secret.clone(), "a credential in the file".to_owned()),
        Credential::Env { env } => (from_env(env)?, format!("the variable {env}")),
        Credential::File { file } => {
            let text = fs::read_to_string(file).map_err(file_error("read", file))?;
            let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
            (line.unwrap_or(&text).into(), file.display().to_string())
        }
    };
    if secret.expose_secret().is_empty() {
        let cause = format!("{source} is empty");
        return Err(PortError::refused(cause, "put the credential there"));
    }
    Ok(secret)
}

/// The token for a Git server, which a file that uses only SSH need not have.
pub fn git_token(token: Option<&Credential>) -> Result<SecretString> {
    read(token.ok_or_else(|| PortError::refused("the file has no `gitops.token`", "add it"))?)
}

fn from_env(name: &str) -> Result<SecretString> {
    env::var(name).map(Into::into).map_err(|error| {
        // The error's own text would quote the value.
        let problem = match error {
            VarError::NotPresent => "is not set",
            VarError::NotUnicode(_) => "is not UTF-8",
        };
        let hint = format!("export {name}, or name another source in the file");
        PortError::refused(format!("the variable {name} {problem}"), hint)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file(content: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        let file = file.path().to_owned();
        read(&Credential::File { file }).map(|secret| secret.expose_secret().to_owned())
    }

    #[test]
    fn only_a_files_final_line_end_is_dropped() {
        assert_eq!(from_file(" a b \n").unwrap(), " a b ");
        assert_eq!(from_file("a\r\n").unwrap(), "a");
        assert_eq!(from_file("a\n\n").unwrap(), "a\n");
        assert!(from_file("\n").is_err());
    }

    #[test]
    fn a_missing_variable_is_named() {
        let env = "BUTLER_NEVER_SET".to_owned();
        let error = read(&Credential::Env { env }).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the variable BUTLER_NEVER_SET is not set"
        );
    }
}
