//! The forms of the settings that would otherwise take a patch.

use url::Url;

use super::metal::{HOSTNAME, is_label};
use crate::form::{Flag, List, Scalar, Table, Word, Wrong, fold, parse_url};
use crate::{DiskKey, Taint};

pub const fn host(example: &'static str) -> Scalar<String> {
    Scalar {
        example,
        parse: HOSTNAME.parse,
    }
}

pub const CERTIFICATE_NAME: Scalar<String> = Scalar {
    example: "api.example.net",
    parse: |text| {
        (HOSTNAME.parse)(text.trim_start_matches("*.")).map(|_| text.to_ascii_lowercase())
    },
};

pub const EXTENSION: Scalar<String> = Scalar {
    example: "siderolabs/iscsi-tools",
    parse: |text| {
        let word = Word {
            example: "",
            punctuation: "-_.",
            longest: 100,
        };
        let name = text.strip_prefix("siderolabs/").unwrap_or(text);
        match word.parse(name) {
            Ok(name) => Ok(format!("siderolabs/{}", name.to_ascii_lowercase())),
            Err(_) => Err(Wrong::new(
                "is not the name of an official extension, without a version",
            )),
        }
    },
};

pub const MIRRORS: Table<List<Scalar<Url>>> = Table {
    key: Scalar {
        example: "registry.example.net",
        parse: |text| match text {
            "*" => Ok(text.into()),
            _ => Word {
                example: "",
                punctuation: "-.:",
                longest: 260,
            }
            .parse(text),
        },
    },
    value: List(Scalar {
        example: "https://mirror.example.net",
        parse: |text| parse_url(text, &["https", "http"]),
    }),
};

pub const DISK_KEY: Scalar<DiskKey> = Scalar {
    example: "node-id",
    parse: |text| match fold(text).as_str() {
        "none" => Ok(DiskKey::None),
        "nodeid" => Ok(DiskKey::NodeId),
        "tpm" => Ok(DiskKey::Tpm),
        _ if text.contains("://") => parse_url(text, &["https", "grpc"]).map(DiskKey::Kms),
        _ => Err(Wrong::new("does not say where the key comes from")
            .fix("use `node-id`, `tpm`, the address of a KMS, or `none`")),
    },
};

pub const FEATURE_GATES: Table<Flag> = Table {
    key: Scalar {
        example: "UserNamespacesSupport",
        parse: |text| match text.chars().all(|c| c.is_ascii_alphanumeric()) {
            true => Ok(text.into()),
            false => Err(Wrong::new(
                "has a key that is not the name of a feature gate",
            )),
        },
    },
    value: Flag,
};

pub const TAINT: Scalar<Taint> = Scalar {
    example: "dedicated=storage:NoSchedule",
    parse: |text| match text.parse::<Taint>() {
        Ok(taint) if is_label(&taint.key, &taint.value) => Ok(taint),
        Ok(_) => Err(Wrong::new(
            "has a key or a value that Kubernetes would refuse",
        )),
        Err(error) => Err(Wrong::new(error.to_string())),
    },
};
