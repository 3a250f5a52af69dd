namespace Waypost.Messaging;

/// <summary>A place in a queue. It holds nothing at the node.</summary>
public sealed class Cursor : IDisposable
{
    private readonly MessageQueue _queue;

    /// <summary>The message before the cursor's own.</summary>
    private Message? _passed;
    private Message? _current;

    internal Cursor(MessageQueue queue) => _queue = queue;

    public void Close() => (_passed, _current) = (null, null);

    public void Dispose() => Close();

    internal async Task<Message> PeekAsync(TimeSpan timeout, PeekAction action, CancellationToken cancel)
    {
        if (action == PeekAction.Next)
        {
            (_passed, _current) = (_current ?? _passed, null);
        }

        return _current = await (_current is null
            ? MessageQueue.InTimeAsync(_queue.LookAsync(MessageQueue.After(_passed), 1, timeout, cancel))
            : _queue.RevisitAsync(_current)).ConfigureAwait(false);
    }

    internal async Task<Message> ReceiveAsync(TimeSpan timeout, MessageQueueTransaction? transaction, CancellationToken cancel)
    {
        var seen = _current ?? await PeekAsync(timeout, PeekAction.Current, cancel).ConfigureAwait(false);
        (_passed, _current) = (seen, null);
        return await _queue.RemoveAsync(seen, transaction).ConfigureAwait(false);
    }
}
