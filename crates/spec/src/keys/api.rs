//! What the blocks of providers with an API of their own share.

use url::Url;

use crate::Credential;
use crate::form::{Key, Place, Wrong, parse_url};
use crate::problem::Report;

/// Scheme, host and port. A bare host gets `port`, and the API's own `path` is dropped.
pub fn origin(text: &str, port: u16, path: &str) -> Result<Url, Wrong> {
    let mut url = match text {
        _ if text.contains("://") => parse_url(text, &["https"])?,
        _ if text.contains([':', '/']) => parse_url(&format!("https://{text}"), &["https"])?,
        host => parse_url(&format!("https://{host}:{port}"), &["https"])?,
    };
    if !["", path].contains(&url.path().trim_end_matches('/')) || url.query().is_some() {
        return Err(Wrong::new("takes only a host and a port"));
    }
    url.set_path("");
    // A web interface keeps its view there.
    url.set_fragment(None);
    Ok(url)
}

/// A block's keys for logging in, and how messages write them.
pub struct LoginKeys<'a> {
    pub token: &'a Key<Credential>,
    pub username: &'a Key<String>,
    pub password: &'a Key<Credential>,
    pub token_key: &'a str,
    pub token_variable: &'a str,
    pub example_user: &'a str,
    pub password_variable: &'a str,
}

pub enum Login {
    Token(Credential),
    Password(String, Credential),
}

impl LoginKeys<'_> {
    /// `place` is the block's.
    pub fn resolve(&self, place: &Place, report: &mut Report) -> Option<Login> {
        let token = self.token_key;
        let by_password = !self.username.is_unset() || !self.password.is_unset();
        let (what, fix) = match (!self.token.is_unset(), by_password) {
            (true, false) => return self.token.value().map(Login::Token),
            (false, true) => {
                let fix = format!("add it, as in `username: {}`", self.example_user);
                let username = self.username.or_missing(None, &fix, report);
                let variable = self.password_variable;
                let fix = format!("add it, as in `password: {{env: {variable}}}`");
                let password = self.password.or_missing(None, &fix, report)?;
                return Some(Login::Password(username?, password));
            }
            (true, true) => (
                "has two ways to log in",
                format!("keep either `{token}`, or `username` and `password`"),
            ),
            (false, false) => (
                "has no way to log in",
                format!(
                    "add `{token}: {{env: {}}}`, or `username` and `password`",
                    self.token_variable
                ),
            ),
        };
        report.error(place.problem(what, fix));
        None
    }
}
