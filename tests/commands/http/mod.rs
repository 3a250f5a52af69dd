//! The HTTP API, through a client that is small enough to say exactly what is sent.

mod access;
mod finishing;
mod large;
mod limits;
mod managing;
mod memory;
mod messages;
mod outages;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;
use waypost_node::HttpAccess;

use crate::node::Node;

#[derive(Clone)]
pub(crate) struct Api {
    address: String,
    token: String,
}

#[derive(Debug)]
pub(crate) struct Answer {
    status: u16,
    /// In lower case.
    head: String,
    body: Vec<u8>,
}

impl Api {
    pub(crate) fn of(node: &Node) -> Self {
        let HttpAccess { url, token } = HttpAccess::of_folder(&node.data()).unwrap().unwrap();
        Self { address: url.replace("http://", ""), token }
    }

    /// With a new token.
    fn limited(node: &Node, arguments: &str) -> Self {
        Self {
            token: node.ok(&format!("token create {arguments}")).trim().into(),
            ..Self::of(node)
        }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        stream
    }

    /// `line` is the method and the path, and each of `headers` ends with CR LF.
    fn head(&self, line: &str, headers: &str) -> Vec<u8> {
        let token = &self.token;
        format!("{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n{headers}\r\n")
            .into()
    }

    fn request(&self, line: &str, headers: &str, body: &[u8]) -> Vec<u8> {
        [&self.head(line, &format!("{headers}Content-Length: {}\r\n", body.len())), body].concat()
    }

    fn send(&self, line: &str, headers: &str, body: impl AsRef<[u8]>) -> Answer {
        exchange(&mut self.connect(), &self.request(line, headers, body.as_ref()))
    }

    pub(crate) fn call(&self, line: &str) -> Answer {
        self.send(line, "", "")
    }

    fn json(&self, line: &str, body: Value) -> Answer {
        self.send(line, "", body.to_string())
    }

    #[track_caller]
    fn receive(&self, query: &str) -> Vec<Value> {
        self.call(&format!("POST /v1/receive?{query}")).messages()
    }
}

fn exchange(stream: &mut (impl Read + Write), request: &[u8]) -> Answer {
    stream.write_all(request).unwrap();
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut head).unwrap() > 0, "the answer ends after {head:?}");
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    if head.contains("transfer-encoding: chunked") {
        body = read_chunks(&mut reader);
    }
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

fn read_chunks(reader: &mut impl BufRead) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        reader.read_line(&mut line).unwrap();
        let mut chunk = vec![0; usize::from_str_radix(line.trim(), 16).unwrap() + 2];
        reader.read_exact(&mut chunk).unwrap();
        match chunk.strip_suffix(b"\r\n").unwrap() {
            [] => return body,
            bytes => body.extend(bytes),
        }
    }
}

impl Answer {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!([200, 204].contains(&self.status), "{} {}", self.status, self.text());
        assert!(!self.head.contains("application/json\r\n"), "no charset in {}", self.head);
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    #[track_caller]
    fn messages(&self) -> Vec<Value> {
        self.ok()["messages"].as_array().unwrap().clone()
    }

    /// Checks that it is a problem of this kind, whose one line has the `words`.
    #[track_caller]
    fn refuses(&self, status: u16, code: &str, words: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        let media_type = "content-type: application/problem+json; charset=utf-8";
        assert!(self.head.contains(media_type), "{}", self.head);
        let problem: Value = serde_json::from_slice(&self.body).unwrap();
        let detail = problem["detail"].as_str().unwrap();
        assert_eq!(
            (&problem["code"], &problem["status"]),
            (&code.into(), &status.into()),
            "{detail}"
        );
        assert!(detail.contains(words) && !detail.contains('\n'), "{detail}");
    }
}

fn text<'a>(message: &'a Value, field: &str) -> &'a str {
    message[field].as_str().unwrap()
}
