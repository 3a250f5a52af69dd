//! Splits an AMQP message into its sections, and joins them again.

use bytes::{BufMut, Bytes, BytesMut};
use fe2o3_amqp_types::messaging::{
    ApplicationProperties, Footer, Header, MessageAnnotations, Properties,
};
use fe2o3_amqp_types::primitives::Value;
use serde::Serialize;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::format_code::EncodingCodes;
use waypost_api::limits;
use waypost_api::wire::Pieces;

use super::fault::{Fault, undecodable};
use super::frames::encode;
use super::shape;

/// By descriptor code, from `FIRST_CODE`.
const SECTIONS: [(Section, &str); 9] = [
    (Section::Header, "amqp:header:list"),
    (Section::DeliveryAnnotations, "amqp:delivery-annotations:map"),
    (Section::Annotations, "amqp:message-annotations:map"),
    (Section::Properties, "amqp:properties:list"),
    (Section::Application, "amqp:application-properties:map"),
    (Section::Data, "amqp:data:binary"),
    (Section::Sequence, "amqp:amqp-sequence:list"),
    (Section::Value, "amqp:amqp-value:*"),
    (Section::Footer, "amqp:footer:map"),
];
const FIRST_CODE: u8 = 0x70;
const SMALL_ULONG: u8 = EncodingCodes::SmallUlong as u8;
const BINARY: [u8; 2] = [EncodingCodes::Vbin8 as u8, EncodingCodes::Vbin32 as u8];
const STRING: [u8; 2] = [EncodingCodes::Str8 as u8, EncodingCodes::Str32 as u8];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Header,
    DeliveryAnnotations,
    Annotations,
    Properties,
    Application,
    Data,
    Sequence,
    Value,
    Footer,
}

/// How a body's bytes stand in the message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BodyKind {
    #[default]
    Data,
    String,
    Binary,
    /// The body sections as they came: any other value, sequences, or none at all.
    Encoded,
}

/// A message without its body.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Sections {
    pub(super) header: Header,
    pub(super) annotations: MessageAnnotations,
    pub(super) properties: Properties,
    pub(super) application: ApplicationProperties,
    pub(super) footer: Footer,
}

fn section_of(descriptor: &[u8]) -> Result<Section, Fault> {
    let by_code = |code: u64| SECTIONS.get(code.checked_sub(FIRST_CODE.into())? as usize);
    let found = match descriptor {
        [SMALL_ULONG, code] => by_code((*code).into()),
        _ => match shape::decode(&[&[0], descriptor, &[EncodingCodes::Null as u8]].concat())?.0 {
            serde_amqp::described::Described::<()> {
                descriptor: Descriptor::Code(code), ..
            } => by_code(code),
            serde_amqp::described::Described { descriptor: Descriptor::Name(name), .. } => {
                SECTIONS.iter().find(|(_, known)| *known == name.as_str())
            }
        },
    };
    found.map(|(section, _)| *section).ok_or_else(|| undecodable("a message section is unknown"))
}

impl Sections {
    /// The body is never decoded, so it may be of any size and depth.
    pub(super) fn split(message: &Bytes) -> Result<(Self, BodyKind, Bytes), Fault> {
        let mut sections = Self::default();
        let mut body = Body::default();
        let mut at = 0;
        let mut other_bytes = 0;
        while at < message.len() {
            let outline = shape::outline(message, at)?;
            let whole = &message[at..outline.content.end];
            at = outline.content.end;
            if outline.descriptor.len() > 64 {
                return Err(undecodable("a message section is unknown"));
            }
            let section = section_of(&message[outline.descriptor])?;
            if matches!(section, Section::Data | Section::Sequence | Section::Value) {
                body.add(
                    section,
                    outline.code,
                    message.slice(outline.content),
                    at - whole.len()..at,
                )?;
                continue;
            }
            other_bytes += whole.len();
            if other_bytes > limits::PROPERTIES_BYTES {
                let limit = limits::PROPERTIES_BYTES;
                return Err(undecodable(format!(
                    "the properties and annotations are over {limit} bytes; move data to the body"
                )));
            }
            match section {
                _ if outline.code == EncodingCodes::Null as u8 => {}
                Section::Header => sections.header = shape::decode(whole)?.0,
                Section::Annotations => sections.annotations = shape::decode(whole)?.0,
                Section::Properties => sections.properties = shape::decode(whole)?.0,
                Section::Application => sections.application = shape::decode(whole)?.0,
                Section::Footer => sections.footer = shape::decode(whole)?.0,
                // Delivery annotations are meant for one hop.
                _ => {}
            }
        }
        let (kind, body) = body.finish(message);
        Ok((sections, kind, body))
    }

    /// A body that is not what `kind` says goes as data, since any interface can set headers.
    pub(super) fn join(&self, kind: BodyKind, body: &Bytes) -> Result<Pieces, Fault> {
        let mut output = Pieces::from(Vec::with_capacity(1024));
        put_unless_default(&mut output, &self.header)?;
        put_unless_default(&mut output, &self.annotations)?;
        put_unless_default(&mut output, &self.properties)?;
        put_unless_default(&mut output, &self.application)?;
        let start = match kind {
            BodyKind::Encoded if is_only_body(body) => None,
            BodyKind::String if str::from_utf8(body).is_ok() => Some((Section::Value, STRING)),
            BodyKind::Binary => Some((Section::Value, BINARY)),
            _ => Some((Section::Data, BINARY)),
        };
        if let Some((section, [_, wide])) = start {
            output.end().put_slice(&[0, SMALL_ULONG, FIRST_CODE + section as u8, wide]);
            output.end().put_u32(body.len() as u32);
        }
        output.push(body);
        put_unless_default(&mut output, &self.footer)?;
        Ok(output)
    }
}

fn is_only_body(bytes: &Bytes) -> bool {
    Sections::split(bytes).is_ok_and(|(_, kind, body)| kind == BodyKind::Encoded && body == bytes)
}

fn put_unless_default<T: Serialize + Default + PartialEq>(
    output: &mut Pieces,
    section: &T,
) -> Result<(), Fault> {
    if *section == T::default() { Ok(()) } else { encode(output.end(), section) }
}

/// The body sections so far.
#[derive(Default)]
struct Body {
    /// The first one's section, format code and content.
    first: Option<(Section, u8, Bytes)>,
    /// The contents of several data sections.
    joined: BytesMut,
    span: std::ops::Range<usize>,
}

impl Body {
    fn add(
        &mut self,
        section: Section,
        code: u8,
        content: Bytes,
        span: std::ops::Range<usize>,
    ) -> Result<(), Fault> {
        if section == Section::Data && !BINARY.contains(&code) {
            return Err(undecodable("a data section must hold binary"));
        }
        match &mut self.first {
            None => (self.first, self.span) = (Some((section, code, content)), span),
            Some((first, _, earlier))
                if *first == section
                    && section != Section::Value
                    && self.span.end == span.start =>
            {
                if section == Section::Data {
                    self.joined.put(std::mem::take(earlier));
                    self.joined.put(content);
                }
                self.span.end = span.end;
            }
            Some(_) => return Err(undecodable("a message has more than one body")),
        }
        Ok(())
    }

    fn finish(self, message: &Bytes) -> (BodyKind, Bytes) {
        match self.first {
            Some((Section::Data, _, content)) if self.joined.is_empty() => {
                (BodyKind::Data, content)
            }
            Some((Section::Data, ..)) => (BodyKind::Data, self.joined.freeze()),
            Some((Section::Value, code, content)) if BINARY.contains(&code) => {
                (BodyKind::Binary, content)
            }
            Some((Section::Value, code, content))
                if STRING.contains(&code) && str::from_utf8(&content).is_ok() =>
            {
                (BodyKind::String, content)
            }
            _ => (BodyKind::Encoded, message.slice(self.span)),
        }
    }
}

pub(super) fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Symbol(name) => name.0,
        Value::Char(letter) => letter.into(),
        other => other.to_string(),
    }
}
