using System.Collections;

namespace Waypost.Messaging;

/// <summary>Walks a queue and leaves the messages. Each step asks the node, so it shows none that has gone.</summary>
public class MessageEnumerator : MarshalByRefObject, IEnumerator<Message>
{
    private readonly MessageQueue _queue;
    private Message? _current;

    internal MessageEnumerator(MessageQueue queue) => _queue = queue;

    public Message Current => _current ?? throw new InvalidOperationException("there is no current message; call MoveNext");

    object IEnumerator.Current => Current;

    public bool MoveNext() => MoveNext(TimeSpan.Zero);

    /// <summary>After it has returned false, the next call starts again at the head of the queue.</summary>
    public bool MoveNext(TimeSpan timeout)
    {
        _current = MessageQueue.Wait(_queue.LookAsync(MessageQueue.After(_current), 1, timeout, default)).FirstOrDefault();
        return _current is not null;
    }

    public Message RemoveCurrent(MessageQueueTransactionType transactionType = default) =>
        _queue.ReceiveIn(transactionType, transaction => MessageQueue.Wait(_queue.RemoveAsync(Current, transaction)));

    public Message RemoveCurrent(MessageQueueTransaction transaction) => MessageQueue.Wait(_queue.RemoveAsync(Current, transaction));

    public Message RemoveCurrent(TimeSpan timeout, MessageQueueTransactionType transactionType = default) => RemoveCurrent(transactionType);

    public Message RemoveCurrent(TimeSpan timeout, MessageQueueTransaction transaction) => RemoveCurrent(transaction);

    public void Reset() => _current = null;

    public void Close() => Reset();

    public void Dispose()
    {
        Dispose(true);
        GC.SuppressFinalize(this);
    }

    protected virtual void Dispose(bool disposing) => Reset();
}
