//! Reading and writing libvirt's XML.

use std::fmt;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use butler_ports::{PortError, Result};

pub fn parse<T: DeserializeOwned>(xml: &str) -> Result<T> {
    quick_xml::de::from_str(xml).map_err(unreadable)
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

fn unreadable(why: impl fmt::Display) -> PortError {
    PortError::Unavailable(format!("cannot read libvirt's XML: {why}"))
}

/// An element to write or to edit. Its attributes and its text are held escaped, so none can
/// become markup.
pub struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    content: Vec<Content>,
}

enum Content {
    Element(Element),
    Verbatim(String),
}

pub fn element(name: &str) -> Element {
    Element {
        name: name.to_owned(),
        attributes: Vec::new(),
        content: Vec::new(),
    }
}

impl Element {
    /// Keeps all of a document, so that an edit loses nothing that butler does not know of.
    pub fn parse(xml: &str) -> Result<Self> {
        let (mut reader, mut open) = (Reader::from_str(xml), Vec::new());
        loop {
            let from = reader.buffer_position() as usize;
            let content = match reader.read_event().map_err(unreadable)? {
                Event::Start(tag) => {
                    open.push(Self::opened_by(&tag)?);
                    continue;
                }
                Event::Empty(tag) => Content::Element(Self::opened_by(&tag)?),
                Event::End(_) => Content::Element(open.pop().ok_or_else(|| unreadable(xml))?),
                Event::Eof => return Err(unreadable("it ends early")),
                _ => Content::Verbatim(xml[from..reader.buffer_position() as usize].to_owned()),
            };
            match (open.last_mut(), content) {
                (Some(parent), content) => parent.content.push(content),
                (None, Content::Element(root)) => return Ok(root),
                (None, Content::Verbatim(_)) => {}
            }
        }
    }

    fn opened_by(tag: &BytesStart<'_>) -> Result<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut opened = element(&text(tag.name().as_ref()));
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(unreadable)?;
            let value = text(&attribute.value).replace('\'', "&apos;");
            (opened.attributes).push((text(attribute.key.as_ref()), value));
        }
        Ok(opened)
    }

    pub fn attr(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.set(name, Some(value));
        self
    }

    pub fn text(mut self, text: impl fmt::Display) -> Self {
        self.content.push(Content::Verbatim(escape(text)));
        self
    }

    pub fn child(self, child: Self) -> Self {
        self.children([child])
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        (self.content).extend(children.into_iter().map(Content::Element));
        self
    }

    /// An attribute, as it is written.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(it, _)| it == name)?;
        Some(value)
    }

    /// Sets an attribute, or removes it.
    pub fn set(&mut self, name: &str, value: Option<impl fmt::Display>) {
        self.attributes.retain(|(it, _)| it != name);
        (self.attributes).extend(value.map(|it| (name.to_owned(), escape(it))));
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.content.iter().filter_map(move |it| match it {
            Content::Element(child) if child.name == name => Some(child),
            _ => None,
        })
    }

    pub fn all_mut<'a>(&'a mut self, name: &'a str) -> impl Iterator<Item = &'a mut Self> {
        self.content.iter_mut().filter_map(move |it| match it {
            Content::Element(child) if child.name == name => Some(child),
            _ => None,
        })
    }

    /// Puts these in place of the children of this name, and returns those.
    pub fn replace(&mut self, name: &str, with: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let is_named = |it: &mut Content| matches!(it, Content::Element(it) if it.name == name);
        let old = (self.content.extract_if(.., is_named)).filter_map(|it| match it {
            Content::Element(child) => Some(child),
            Content::Verbatim(_) => None,
        });
        let old = old.collect();
        self.content.extend(with.into_iter().map(Content::Element));
        old
    }

    pub fn push(&mut self, child: Self) {
        self.content.push(Content::Element(child));
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            write!(f, " {name}='{value}'")?;
        }
        f.write_str(">")?;
        for content in &self.content {
            match content {
                Content::Element(child) => write!(f, "{child}")?,
                Content::Verbatim(text) => f.write_str(text)?,
            }
        }
        write!(f, "</{}>", self.name)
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

    #[test]
    fn an_edit_keeps_all_else() {
        let kept = "<x:a xmlns:x='urn:x'>é &lt;&#10; <![CDATA[<b>]]><!-- c --></x:a>\n";
        let xml = format!("\n<d note=\"it's &amp;\"><old/>{kept}</d>\n");
        let mut root = Element::parse(&xml).unwrap();
        root.replace("old", [element("new")]);
        let expected = format!("<d note='it&apos;s &amp;'>{kept}<new></new></d>");
        assert_eq!(root.to_string(), expected);
    }
}
