//! Reading and writing libvirt's XML.

use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use butler_ports::{PortError, Result};

pub fn parse<T: DeserializeOwned>(xml: &str) -> Result<T> {
    quick_xml::de::from_str(xml)
        .map_err(|error| PortError::Unavailable(format!("cannot read libvirt's XML: {error}")))
}

/// Reads documents that follow one another.
pub fn parse_all<T: DeserializeOwned>(xml: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct All<T> {
        #[serde(rename = "$value", default = "Vec::new")]
        documents: Vec<T>,
    }

    Ok(parse::<All<T>>(&format!("<all>{xml}</all>"))?.documents)
}

/// An element to write. Its attributes and its text are escaped, so none can become markup.
pub struct Element {
    name: &'static str,
    attributes: String,
    content: String,
}

pub fn element(name: &'static str) -> Element {
    Element {
        name,
        attributes: String::new(),
        content: String::new(),
    }
}

impl Element {
    pub fn attr(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.attributes += &format!(" {name}='{}'", escape(value));
        self
    }

    pub fn text(mut self, text: impl fmt::Display) -> Self {
        self.content += &escape(text);
        self
    }

    pub fn child(self, child: Self) -> Self {
        self.children([child])
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        (self.content).extend(children.into_iter().map(|it| it.to_string()));
        self
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, attributes, content) = (self.name, &self.attributes, &self.content);
        write!(f, "<{name}{attributes}>{content}</{name}>")
    }
}

fn escape(value: impl fmt::Display) -> String {
    quick_xml::escape::escape(value.to_string()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Disk {
        #[serde(rename = "@file")]
        file: String,
        note: String,
    }

    #[test]
    fn text_stays_text() {
        let text = "a'/><b c=\"&amp;";
        let disk = element("disk").attr("file", text);
        let disk = disk.child(element("note").text(text));
        let expected = || Disk {
            file: text.into(),
            note: text.into(),
        };
        let both = parse_all::<Disk>(&format!("{disk}\n\n{disk}\n")).unwrap();
        assert_eq!(both, [expected(), expected()]);
    }
}
