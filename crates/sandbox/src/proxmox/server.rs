//! The API's HTTP manners: logins, bodies, and errors in the reason phrase.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use percent_encoding::percent_decode_str;
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::call::{ApiError, Call};
use super::{USER, agent};
use crate::datacenter::Datacenter;
use crate::fleet::random_uuid;
use crate::https::{self, HangUp};

const TOKEN_ID: &str = "butler@pve!sandbox";
const MAX_BODY: usize = 512 << 10;
const REFUSAL_DELAY: Duration = Duration::from_secs(3);

/// One user, with a password and a token.
pub struct Accounts {
    pub token: String,
    pub password: String,
    ticket: String,
    csrf_token: String,
}

impl Accounts {
    pub fn generate() -> Result<Self, getrandom::Error> {
        let secret = || {
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes).map(|()| uuid::Uuid::from_bytes(bytes))
        };
        Ok(Self {
            token: format!("{TOKEN_ID}={}", secret()?),
            password: secret()?.simple().to_string(),
            ticket: format!("PVE:{USER}:00000000::{}+/==", secret()?.simple()),
            csrf_token: format!("00000000:{}", random_uuid().simple()),
        })
    }

    fn log_in(&self, call: &Call) -> Result<Value, ApiError> {
        call.accept(&["username", "password", "realm", "otp", "new-format"])?;
        let (name, password) = (call.require("username")?, call.require("password")?);
        let user = call.get("realm").filter(|_| !name.contains('@'));
        let user = user.map_or(name.into(), |realm| format!("{name}@{realm}"));
        if user != USER || (password != self.password && password != self.ticket) {
            return Err(unauthorized("authentication failure"));
        }
        Ok(json!({"username": USER, "ticket": self.ticket, "CSRFPreventionToken": self.csrf_token}))
    }

    fn identify(&self, head: &Parts) -> Result<&'static str, ApiError> {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(token) =
            header(AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix("PVEAPIToken="))
        {
            return (token == self.token)
                .then_some(TOKEN_ID)
                .ok_or(unauthorized("invalid token value!"));
        }
        let mut cookies = header(COOKIE.as_str()).unwrap_or_default().split(';');
        let ticket = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie="));
        let ticket =
            percent_decode_str(ticket.ok_or(unauthorized("No ticket"))?).decode_utf8_lossy();
        if ticket != self.ticket {
            return Err(unauthorized("permission denied - invalid PVE ticket"));
        }
        if head.method != Method::GET && header("csrfpreventiontoken") != Some(&self.csrf_token) {
            return Err(unauthorized("Permission denied - invalid csrf token"));
        }
        Ok(USER)
    }
}

fn unauthorized(reason: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, reason)
}

pub async fn serve(
    listener: TcpListener,
    tls: ServerConfig,
    accounts: Accounts,
    datacenter: Datacenter,
) -> Infallible {
    let accounts = Arc::new(accounts);
    let handler = move |request| answer(request, accounts.clone(), datacenter.clone());
    https::serve(listener, tls, handler).await
}

async fn answer(
    request: Request<Incoming>,
    accounts: Arc<Accounts>,
    datacenter: Datacenter,
) -> Result<Response<Full<Bytes>>, HangUp> {
    let (head, body) = request.into_parts();
    let outcome = match read(&head, body).await {
        Ok(call) if call.method == Method::POST && call.path == ["access", "ticket"] => {
            accounts.log_in(&call)
        }
        Ok(call) => match accounts.identify(&head) {
            Ok(caller) => perform(Call { caller, ..call }, datacenter).await?,
            Err(refusal) => Err(refusal),
        },
        Err(error) => Err(error),
    };
    let error = outcome.as_ref().err();
    if head.method != Method::GET {
        tracing::debug!(method = %head.method, path = head.uri.path(), ?error);
    }
    if error.is_some_and(|error| error.status == StatusCode::UNAUTHORIZED) {
        tokio::time::sleep(REFUSAL_DELAY).await;
    }
    Ok(respond(outcome))
}

async fn perform(call: Call, datacenter: Datacenter) -> Result<Result<Value, ApiError>, HangUp> {
    agent::take_worker(&call, &datacenter).await;
    let (operation, shared) = (call.operation(), datacenter.clone());
    let perform = async move {
        let state = &mut *shared.lock();
        state.proxmox.handle(&mut state.fleet, &call)
    };
    let outcome = datacenter.admit(operation, perform).await?;
    let planned = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "planned fault");
    Ok(outcome.unwrap_or_else(|| Err(planned())))
}

async fn read(head: &Parts, body: Incoming) -> Result<Call, ApiError> {
    let unsupported = |reason: String| ApiError::new(StatusCode::NOT_IMPLEMENTED, reason);
    if head.headers.contains_key(TRANSFER_ENCODING) {
        return Err(unsupported(
            "chunked transfer encoding not supported".into(),
        ));
    }
    let body = Limited::new(body, MAX_BODY).collect().await;
    let body = body
        .map_err(|_| unsupported("for data too large".into()))?
        .to_bytes();
    if !body.is_empty() && !matches!(head.method, Method::POST | Method::PUT) {
        return Err(unsupported(format!(
            "Unexpected content for method '{}'",
            head.method
        )));
    }
    let path = head.uri.path();
    let path = path
        .strip_prefix("/api2/json")
        .ok_or_else(|| ApiError::failed("no such file"))?;
    let query = head.uri.query().unwrap_or_default();
    let mut params: BTreeMap<String, String> = form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    if content_type.is_some_and(|it| it.starts_with(b"application/json")) && !body.is_empty() {
        let object: BTreeMap<String, Value> =
            serde_json::from_slice(&body).map_err(|_| ApiError::failed("malformed JSON string"))?;
        params.extend(
            object
                .into_iter()
                .map(|(name, value)| (name, scalar(value))),
        );
    } else {
        params.extend(form_urlencoded::parse(&body).into_owned());
    }
    Ok(Call {
        method: head.method.clone(),
        path: Call::split(path),
        params,
        caller: "",
    })
}

fn scalar(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Bool(flag) => u8::from(flag).to_string(),
        other => other.to_string(),
    }
}

fn respond(outcome: Result<Value, ApiError>) -> Response<Full<Bytes>> {
    let body = match &outcome {
        Ok(data) => json!({"data": data}),
        Err(ApiError {
            parameter: Some((name, problem)),
            ..
        }) => {
            json!({"data": null, "errors": {name: problem}})
        }
        Err(_) => json!({"data": null}),
    };
    let mut response = Response::new(Full::from(body.to_string()));
    let json = HeaderValue::from_static("application/json;charset=UTF-8");
    response.headers_mut().insert(CONTENT_TYPE, json);
    if let Err(ApiError { status, reason, .. }) = outcome {
        *response.status_mut() = status;
        if let Ok(reason) = ReasonPhrase::try_from(reason) {
            response.extensions_mut().insert(reason);
        }
    }
    response
}
