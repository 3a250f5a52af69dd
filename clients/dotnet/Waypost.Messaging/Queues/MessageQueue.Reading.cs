using Waypost.Messaging.Wire;
using static Waypost.Messaging.NodeConnection;

namespace Waypost.Messaging;

// Receiving and peeking.
public partial class MessageQueue
{
    private const int PageMessages = 256;

    private volatile bool _wasRead;

    public Message Receive(MessageQueueTransactionType transactionType = default) => Receive(InfiniteTimeout, transactionType);

    public Message Receive(MessageQueueTransaction transaction) => Receive(InfiniteTimeout, transaction);

    public Message Receive(TimeSpan timeout, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => Wait(ReceiveAsync(timeout, transaction)));

    public Message Receive(TimeSpan timeout, MessageQueueTransaction transaction) => Wait(ReceiveAsync(timeout, transaction));

    public Message Receive(TimeSpan timeout, Cursor cursor, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => Wait(cursor.ReceiveAsync(timeout, transaction, default)));

    public Message Receive(TimeSpan timeout, Cursor cursor, MessageQueueTransaction transaction) => Wait(cursor.ReceiveAsync(timeout, transaction, default));

    public Task<Message> ReceiveAsync(CancellationToken cancellationToken = default) => ReceiveAsync(InfiniteTimeout, null, cancellationToken);

    public Task<Message> ReceiveAsync(TimeSpan timeout, CancellationToken cancellationToken) => ReceiveAsync(timeout, null, cancellationToken);

    /// <summary>Without a transaction, the message is gone from the queue when this returns.</summary>
    public Task<Message> ReceiveAsync(TimeSpan timeout, MessageQueueTransaction? transaction = null, CancellationToken cancellationToken = default) =>
        InTimeAsync(TakeAsync("", 1, timeout, transaction, cancellationToken));

    /// <summary>Waits for the first message, and takes up to <paramref name="max"/>. Empty if none came in time.</summary>
    public IReadOnlyList<Message> ReceiveBatch(int max, TimeSpan timeout, MessageQueueTransaction? transaction = null) =>
        Wait(ReceiveBatchAsync(max, timeout, transaction));

    /// <inheritdoc cref="ReceiveBatch"/>
    public async Task<IReadOnlyList<Message>> ReceiveBatchAsync(
        int max, TimeSpan timeout, MessageQueueTransaction? transaction = null, CancellationToken cancellationToken = default) =>
        await TakeAsync("", max, timeout, transaction, cancellationToken).ConfigureAwait(false);

    public Message ReceiveById(string id, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => AtOnce(TakeAsync(ById(id), 1, default, transaction, default)));

    public Message ReceiveById(string id, MessageQueueTransaction transaction) => AtOnce(TakeAsync(ById(id), 1, default, transaction, default));

    public Message ReceiveById(string id, TimeSpan timeout, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => Wait(ReceiveByIdAsync(id, timeout, transaction)));

    public Message ReceiveById(string id, TimeSpan timeout, MessageQueueTransaction transaction) => Wait(ReceiveByIdAsync(id, timeout, transaction));

    public Task<Message> ReceiveByIdAsync(
        string id, TimeSpan timeout, MessageQueueTransaction? transaction = null, CancellationToken cancellationToken = default) =>
        InTimeAsync(TakeAsync(ById(id), 1, timeout, transaction, cancellationToken));

    public Message ReceiveByCorrelationId(string correlationId, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => AtOnce(TakeAsync(ByCorrelation(correlationId), 1, default, transaction, default)));

    public Message ReceiveByCorrelationId(string correlationId, MessageQueueTransaction transaction) =>
        AtOnce(TakeAsync(ByCorrelation(correlationId), 1, default, transaction, default));

    public Message ReceiveByCorrelationId(string correlationId, TimeSpan timeout, MessageQueueTransactionType transactionType = default) =>
        ReceiveIn(transactionType, transaction => Wait(ReceiveByCorrelationIdAsync(correlationId, timeout, transaction)));

    public Message ReceiveByCorrelationId(string correlationId, TimeSpan timeout, MessageQueueTransaction transaction) =>
        Wait(ReceiveByCorrelationIdAsync(correlationId, timeout, transaction));

    public Task<Message> ReceiveByCorrelationIdAsync(
        string correlationId, TimeSpan timeout, MessageQueueTransaction? transaction = null, CancellationToken cancellationToken = default) =>
        InTimeAsync(TakeAsync(ByCorrelation(correlationId), 1, timeout, transaction, cancellationToken));

    public Message ReceiveByLookupId(long lookupId) => ReceiveByLookupId(MessageLookupAction.Current, lookupId, MessageQueueTransactionType.None);

    public Message ReceiveByLookupId(MessageLookupAction action, long lookupId, MessageQueueTransactionType transactionType) =>
        ReceiveIn(transactionType, transaction => AtOnce(TakeAsync(ByLookup(action, lookupId), 1, default, transaction, default)));

    public Message ReceiveByLookupId(MessageLookupAction action, long lookupId, MessageQueueTransaction transaction) =>
        AtOnce(TakeAsync(ByLookup(action, lookupId), 1, default, transaction, default));

    public Message Peek() => Peek(InfiniteTimeout);

    public Message Peek(TimeSpan timeout) => Wait(PeekAsync(timeout));

    public Message Peek(TimeSpan timeout, Cursor cursor, PeekAction action) => Wait(cursor.PeekAsync(timeout, action, default));

    public Task<Message> PeekAsync(CancellationToken cancellationToken = default) => PeekAsync(InfiniteTimeout, cancellationToken);

    public Task<Message> PeekAsync(TimeSpan timeout, CancellationToken cancellationToken = default) =>
        InTimeAsync(LookAsync("", 1, timeout, cancellationToken));

    public Message PeekById(string id) => AtOnce(LookAsync(ById(id), 1, default, default));

    public Message PeekById(string id, TimeSpan timeout) => Wait(InTimeAsync(LookAsync(ById(id), 1, timeout, default)));

    public Message PeekByCorrelationId(string correlationId) => AtOnce(LookAsync(ByCorrelation(correlationId), 1, default, default));

    public Message PeekByCorrelationId(string correlationId, TimeSpan timeout) =>
        Wait(InTimeAsync(LookAsync(ByCorrelation(correlationId), 1, timeout, default)));

    public Message PeekByLookupId(long lookupId) => PeekByLookupId(MessageLookupAction.Current, lookupId);

    public Message PeekByLookupId(MessageLookupAction action, long lookupId) => AtOnce(LookAsync(ByLookup(action, lookupId), 1, default, default));

    public Message[] GetAllMessages() => [.. Snapshot("")];

    public MessageEnumerator GetMessageEnumerator() => new(this);

    public MessageEnumerator GetMessageEnumerator2() => new(this);

    public Cursor CreateCursor() => new(this);

    internal static async Task<Message> InTimeAsync(Task<List<Message>> reading) =>
        (await reading.ConfigureAwait(false)).FirstOrDefault()
        ?? throw new MessageQueueException(MessageQueueErrorCode.IOTimeout, "Timeout for the requested operation has expired.");

    /// <summary>Receives a message that a peek has shown.</summary>
    internal async Task<Message> RemoveAsync(Message seen, MessageQueueTransaction? transaction) =>
        (await TakeAsync(Query("lookup_id", seen.LookupId), 1, default, transaction, default).ConfigureAwait(false)).FirstOrDefault()
        ?? throw AlreadyReceived();

    /// <summary>Peeks again at a message that a peek has shown.</summary>
    internal async Task<Message> RevisitAsync(Message seen) =>
        (await LookAsync(Query("lookup_id", seen.LookupId), 1, default, default).ConfigureAwait(false)).FirstOrDefault() ?? throw AlreadyReceived();

    /// <summary>The filter for what follows a message that a peek has shown, or for all if there is none.</summary>
    internal static string After(Message? seen) => Query("after", seen?.Delivery.Cursor);

    internal async Task<List<Message>> LookAsync(string filter, int max, TimeSpan timeout, CancellationToken cancel)
    {
        Require(QueueAccessMode.Peek | QueueAccessMode.Receive);
        return Messages(await ReadAsync(wait => Node.PeekAsync(Path, filter, max, wait, cancel), timeout).ConfigureAwait(false));
    }

    // Text that is no id of Waypost's names no message.
    private static string ById(string id) => Query("id", Guid.TryParse(id, out var parsed) ? parsed : Guid.Empty);

    private static string ByCorrelation(string id) => Query("correlation_id", Message.CanonicalCorrelationId(id ?? throw new ArgumentNullException(nameof(id))));

    private static InvalidOperationException NotFound() => new("Message requested was not found in the queue specified.");

    private static MessageQueueException AlreadyReceived() => new(MessageQueueErrorCode.MessageAlreadyReceived, "another reader has received the message");

    private static Message AtOnce(Task<List<Message>> reading) => Wait(reading).FirstOrDefault() ?? throw NotFound();

    /// <summary>Reads a page at a time, so a message may have gone by the time that it is yielded.</summary>
    private IEnumerable<Message> Snapshot(string filter)
    {
        Message? last = null;
        while (Wait(LookAsync(filter + After(last), PageMessages, default, default)) is { Count: > 0 } page)
        {
            foreach (var message in page)
            {
                yield return last = message;
            }
        }
    }

    private string ByLookup(MessageLookupAction action, long id)
    {
        IEnumerable<long?> Ids() => Snapshot("&body_limit=0").Select(message => (long?)message.LookupId);
        return Query("lookup_id", action switch
        {
            MessageLookupAction.Current => id,
            MessageLookupAction.First => Ids().FirstOrDefault(),
            MessageLookupAction.Last => Ids().LastOrDefault(),
            MessageLookupAction.Next => Ids().FirstOrDefault(other => other > id),
            _ => Ids().TakeWhile(other => other < id).LastOrDefault(),
        } ?? throw NotFound());
    }

    private async Task<List<Message>> TakeAsync(string filter, int max, TimeSpan timeout, MessageQueueTransaction? transaction, CancellationToken cancel)
    {
        Require(QueueAccessMode.Receive);
        transaction?.Join(Node);
        while (true)
        {
            var taken = await ReadAsync(wait => Node.TakeAsync(Path, filter, max, wait, cancel), timeout).ConfigureAwait(false);
            try
            {
                if (taken.Count > 0 && transaction is not null)
                {
                    transaction.Add(Node, taken);
                }
                else if (taken.Count > 0)
                {
                    await Node.Commits.TransactAsync([], taken.ConvertAll(one => new Settle(one.Lease!))).ConfigureAwait(false);
                }
            }
            catch (MessageQueueException error) when (error.NodeCode == "lease_lost")
            {
                // The node restarted in between, and has the messages still.
                continue;
            }
            catch (MessageQueueException error) when (!error.IsRefusal)
            {
                // They may have been removed. Handing them over risks a duplicate; throwing, a loss.
            }

            return Messages(taken);
        }
    }

    private async Task<List<Delivery>> ReadAsync(Func<TimeSpan, Task<List<Delivery>>> read, TimeSpan timeout)
    {
        // A first look without waiting tells a queue that was never there from one deleted during the wait.
        if (!_wasRead && timeout != TimeSpan.Zero && await ReadAsync(read, TimeSpan.Zero).ConfigureAwait(false) is { Count: > 0 } found)
        {
            return found;
        }

        var reading = read(timeout);
        try
        {
            await NamingErrorsAsync(reading).ConfigureAwait(false);
        }
        catch (MessageQueueException error) when (_wasRead && error.NodeCode == "queue_not_found")
        {
            _wasRead = false;
            throw error.As(MessageQueueErrorCode.QueueDeleted);
        }

        _wasRead = true;
        return await reading.ConfigureAwait(false);
    }

    private List<Message> Messages(List<Delivery> deliveries) =>
        deliveries.ConvertAll(delivery => new Message(delivery, Node, Path, (IMessageFormatter?)Formatter?.Clone()));
}
