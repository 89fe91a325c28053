//! Reads the credentials that the file names.

use std::env::{self, VarError};

use secrecy::{ExposeSecret, SecretString};

use super::text_file;
use butler_ports::{PortError, Result};
use butler_spec::Credential;

/// A password or a key, exactly as given, apart from what follows a file's last line. An empty one
/// is an error.
pub fn read(credential: &Credential) -> Result<SecretString> {
    let (secret, source) = match credential {
        Credential::Literal(secret) => (secret.clone(), "a credential in the file".to_owned()),
        Credential::Env { env } => (from_env(env)?, format!("the variable {env}")),
        Credential::File { file } => {
            let text = text_file::read(file)?;
            (without_line_end(&text).into(), file.display().to_string())
        }
    };
    if secret.expose_secret().is_empty() {
        let cause = format!("{source} is empty");
        return Err(PortError::refused(cause, "put the credential there"));
    }
    Ok(secret)
}

/// No token has white space around it, so any in a file or a variable came with the pasting.
pub fn token(credential: &Credential) -> Result<SecretString> {
    let given = read(credential)?;
    match (credential, given.expose_secret().trim()) {
        (Credential::Literal(_), _) | (_, "") => Ok(given),
        (_, token) => Ok(token.into()),
    }
}

/// The token for a Git server, which a file that uses only SSH need not have.
pub fn git_token(given: Option<&Credential>) -> Result<SecretString> {
    token(given.ok_or_else(|| PortError::refused("the file has no `gitops.token`", "add it"))?)
}

/// A single line may also be followed by blank ones.
fn without_line_end(text: &str) -> &str {
    let text = match text.split_once('\n') {
        Some((line, rest)) if rest.trim().is_empty() => line,
        _ => text.strip_suffix('\n').unwrap_or(text),
    };
    text.strip_suffix('\r').unwrap_or(text)
}

fn from_env(name: &str) -> Result<SecretString> {
    // A variable that was filled from a file has that file's byte-order mark.
    let unmarked = |value: String| value.trim_start_matches('\u{feff}').into();
    env::var(name).map(unmarked).map_err(|error| {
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

    fn from_file(read: fn(&Credential) -> Result<SecretString>, content: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let file = file.path().to_owned();
        read(&Credential::File { file }).map(|secret| secret.expose_secret().to_owned())
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_password_keeps_its_spaces_and_a_key_its_lines() {
        assert_eq!(from_file(read, b" a b \n").unwrap(), " a b ");
        assert_eq!(from_file(read, b"a\r\n \r\n").unwrap(), "a");
        assert_eq!(from_file(read, b"a\nb\n\n").unwrap(), "a\nb\n");
        assert!(from_file(read, b"\n").is_err());
    }

    #[test]
    fn a_token_is_the_same_however_its_file_was_saved() {
        for content in [
            "\u{feff}a=1".into(),
            "a=1 \n".into(),
            "\n\ta=1\r\n\r\n".into(),
            utf16("\u{feff}a=1\r\n", u16::to_le_bytes),
            utf16("\u{feff}a=1", u16::to_be_bytes),
        ] {
            assert_eq!(from_file(token, &content).unwrap(), "a=1", "{content:?}");
        }
        let unmarked = from_file(token, &utf16("a=1", u16::to_le_bytes)).unwrap_err();
        assert!(
            unmarked
                .to_string()
                .contains("UTF-16 without a byte-order mark")
        );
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
