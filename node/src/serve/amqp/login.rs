//! The protocol headers and SASL PLAIN, whose password is a token.

use std::io;

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::sasl::{
    SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use waypost_api::{Caller, Command, ErrorCode, TokenHash};

use super::fault::Fault;
use super::frames::{Layer, Reader, Writer};
use super::shape;
use crate::handle::Handle;
use crate::serve::tokens;

const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const PLAIN: &str = "PLAIN";
const SASL_FRAME_BYTES: usize = 4096;

/// Returns who the client is, and what it has sent beyond its last header.
pub(super) async fn login(
    node: &Handle,
    over_limit: bool,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<(Caller, BytesMut)> {
    let mut login = Login { stream, input: BytesMut::new() };
    login.exchange_headers(SASL_HEADER).await?;
    login.send(&SaslMechanisms { sasl_server_mechanisms: vec![PLAIN.into()].into() }).await?;
    let caller = login.token().await?.map(Caller::Token);
    let code = match &caller {
        _ if over_limit => SaslCode::SysTemp,
        Some(caller) => match node.call(caller.clone(), Command::WhoAmI).await {
            Ok(_) => SaslCode::Ok,
            Err(error) if error.code == ErrorCode::Unauthorized => SaslCode::Auth,
            Err(_) => SaslCode::SysTemp,
        },
        None => SaslCode::Auth,
    };
    let caller = caller.filter(|_| code == SaslCode::Ok);
    login.send(&SaslOutcome { code: code.clone(), additional_data: None }).await?;
    let caller =
        caller.ok_or_else(|| io::Error::other(format!("the login ended with {code:?}")))?;
    login.exchange_headers(AMQP_HEADER).await?;
    Ok((caller, login.input))
}

struct Login<'a, S> {
    stream: &'a mut S,
    input: BytesMut,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Login<'_, S> {
    async fn token(&mut self) -> io::Result<Option<TokenHash>> {
        let init: SaslInit = self.receive().await?;
        if init.mechanism.as_str() != PLAIN {
            return Ok(None);
        }
        let response = match init.initial_response {
            Some(response) => response,
            None => {
                self.send(&SaslChallenge { challenge: Vec::new().into() }).await?;
                self.receive::<SaslResponse>().await?.response
            }
        };
        // The identity to act as, the user name and the password.
        Ok(response.split(|byte| *byte == 0).nth(2).map(tokens::hash))
    }

    /// A client that asks for another protocol is shown the one to use.
    async fn exchange_headers(&mut self, header: &[u8; 8]) -> io::Result<()> {
        while self.input.len() < header.len() {
            self.fill().await?;
        }
        self.write(header).await?;
        if self.input.split_to(header.len()) != header[..] {
            return Err(io::Error::other("the client did not ask for AMQP 1.0 with SASL"));
        }
        Ok(())
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut reader = Reader::new(Layer::Sasl, SASL_FRAME_BYTES);
        let body: Bytes = loop {
            match reader.next(&mut self.input).map_err(failed)? {
                Some(frame) => break frame.body,
                None => self.fill().await?,
            }
        };
        Ok(shape::decode(&body).map_err(failed)?.0)
    }

    async fn send(&mut self, body: &impl Serialize) -> io::Result<()> {
        let mut writer = Writer::new(Layer::Sasl);
        writer.put(0, body).map_err(failed)?;
        self.write(bytes::Buf::chunk(&writer.output)).await
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    async fn fill(&mut self) -> io::Result<()> {
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn failed(fault: Fault) -> io::Error {
    io::Error::other(fault.description.unwrap_or_default())
}
