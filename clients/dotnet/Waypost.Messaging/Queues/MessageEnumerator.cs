using System.Collections;

namespace Waypost.Messaging;

/// <summary>Walks a queue a page at a time, and leaves the messages.</summary>
public sealed class MessageEnumerator : IEnumerator<Message>
{
    private const int PageMessages = 256;

    private readonly MessageQueue _queue;
    private readonly string _filter;
    private Queue<Message> _page = new();
    private Message? _current;
    private string? _after;

    internal MessageEnumerator(MessageQueue queue, string filter = "") => (_queue, _filter) = (queue, filter);

    public Message Current => _current ?? throw new InvalidOperationException("there is no current message; call MoveNext");

    object IEnumerator.Current => Current;

    public bool MoveNext() => MoveNext(TimeSpan.Zero);

    public bool MoveNext(TimeSpan timeout)
    {
        if (_page.Count == 0)
        {
            _page = new(MessageQueue.Wait(_queue.LookAsync(_filter + NodeConnection.Query("after", _after), PageMessages, timeout, default)));
        }

        _current = _page.Count > 0 ? _page.Dequeue() : null;
        _after = _current?.Delivery.Cursor ?? _after;
        return _current is not null;
    }

    public Message RemoveCurrent(MessageQueueTransactionType transactionType = default) => _queue.Remove(Current, null);

    public Message RemoveCurrent(MessageQueueTransaction transaction) => _queue.Remove(Current, transaction);

    public Message RemoveCurrent(TimeSpan timeout, MessageQueueTransactionType transactionType = default) => RemoveCurrent();

    public Message RemoveCurrent(TimeSpan timeout, MessageQueueTransaction transaction) => RemoveCurrent(transaction);

    public void Reset() => (_page, _current, _after) = (new(), null, null);

    public void Close() => Reset();

    public void Dispose() => Reset();
}
