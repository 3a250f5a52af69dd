//! Looking at messages without taking them.

use waypost_api::{Command, Peek, Reply, Source};

use crate::{Address, Client, Delivery, Error, Filter, MessageId, Result};

/// Walks through a queue with a cursor, a page at a time.
#[derive(Debug)]
pub struct Browser {
    client: Client,
    /// What the next page asks for.
    pub peek: Peek,
    /// Leave large bodies at the node, for [`Client::read_body`].
    pub streaming: bool,
}

impl Browser {
    /// The messages after the last page. Empty at the end of the queue.
    pub async fn next_page(&mut self) -> Result<Vec<Delivery>> {
        let command = if self.streaming { Command::PeekStreaming } else { Command::Peek };
        let page = self.client.ask_for_page(command(self.peek.clone())).await?;
        self.peek.after = page.last().map(Delivery::cursor).or(self.peek.after);
        Ok(page)
    }
}

impl Client {
    /// Shows the messages that `peek` asks for, and leaves them in their queue.
    pub async fn peek(&self, peek: Peek) -> Result<Vec<Delivery>> {
        self.ask_for_page(Command::Peek(peek)).await
    }

    async fn ask_for_page(&self, command: Command) -> Result<Vec<Delivery>> {
        match self.call(command).await? {
            Reply::Messages(messages) => Ok(messages),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Starts before the first message, with pages of up to 1,024.
    pub fn browse(&self, source: Source) -> Browser {
        Browser {
            client: self.clone(),
            peek: Peek { max: 1024, ..Peek::first(source) },
            streaming: false,
        }
    }

    /// Shows the message with this id, if the queue holds it now.
    pub async fn peek_by_id(&self, queue: &Address, id: MessageId) -> Result<Option<Delivery>> {
        self.peek_matching(queue, Filter::Id(id)).await
    }

    /// Shows the first message with this correlation id, if the queue holds one now.
    pub async fn peek_by_correlation_id(
        &self,
        queue: &Address,
        correlation_id: &str,
    ) -> Result<Option<Delivery>> {
        self.peek_matching(queue, Filter::CorrelationId(correlation_id.into())).await
    }

    async fn peek_matching(&self, queue: &Address, filter: Filter) -> Result<Option<Delivery>> {
        Ok(self.peek(Peek { filter, ..Peek::first(Source::Queue(queue.clone())) }).await?.pop())
    }
}
