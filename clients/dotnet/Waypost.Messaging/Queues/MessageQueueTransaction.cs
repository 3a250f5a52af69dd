using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>Sends and receives through one node, of which all take effect or none.</summary>
public class MessageQueueTransaction : IDisposable
{
    private readonly object _lock = new();
    private Work _work = new();
    private bool _isDisposed;

    /// <summary>A forgotten transaction aborts. Otherwise its leases would be renewed for as long as the program runs.</summary>
    ~MessageQueueTransaction() => Dispose(false);

    public MessageQueueTransactionStatus Status { get; private set; } = MessageQueueTransactionStatus.Initialized;

    public void Begin()
    {
        lock (_lock)
        {
            if (Status == MessageQueueTransactionStatus.Pending)
            {
                throw new InvalidOperationException("the transaction has begun already");
            }

            (_work, Status) = (new(), MessageQueueTransactionStatus.Pending);
            if (_isDisposed)
            {
                _isDisposed = false;
                GC.ReRegisterForFinalize(this);
            }
        }
    }

    public void Commit() => MessageQueue.Wait(CommitAsync());

    /// <summary>If it fails, the transaction is aborted. Cancelling stops only a commit that has not begun.</summary>
    public async Task CommitAsync(CancellationToken cancellationToken = default)
    {
        cancellationToken.ThrowIfCancellationRequested();
        var work = End();
        try
        {
            List<Settle> settles = [.. work.Settles(null, null), .. work.Others];
            if (work.Node is not null && work.Envelopes.Count + settles.Count > 0)
            {
                TransactionMark.Write(work.Envelopes);
                await work.Ids.CommitAsync(seed => work.Node.Commits.TransactAsync(work.Envelopes, settles, seed)).ConfigureAwait(false);
            }

            Status = MessageQueueTransactionStatus.Committed;
        }
        catch (MessageQueueException error) when (error.IsRefusal)
        {
            await work.GiveBackAsync(Settle.Release, null).ConfigureAwait(false);
            throw;
        }
        finally
        {
            work.StopRenewing();
        }
    }

    /// <summary>Puts the received messages back in their places. As in MSMQ, it can be repeated without end.</summary>
    public void Abort() => MessageQueue.Wait(AbortAsync());

    /// <summary>Counts a failed attempt for each received message, so that the queue's retry policy applies.</summary>
    public void Abort(string error) => MessageQueue.Wait(AbortAsync(error));

    /// <summary>With an <paramref name="error"/>, counts a failed attempt for each received message.</summary>
    public Task AbortAsync(string? error = null) =>
        // Programs abort in the handler that also catches a failed commit.
        Status == MessageQueueTransactionStatus.Aborted
            ? Task.CompletedTask
            : End().GiveBackAsync(error is null ? Settle.Release : Settle.Fail, error);

    public void Dispose()
    {
        Dispose(true);
        GC.SuppressFinalize(this);
    }

    internal static MessageQueueTransaction Begun() => new() { Status = MessageQueueTransactionStatus.Pending };

    /// <summary>Also settles a message whose lease the caller keeps, and gives back if this fails.</summary>
    internal Task CommitWithAsync(NodeConnection node, Settle settle)
    {
        Join(node);
        _work.Others.Add(settle);
        return CommitAsync();
    }

    internal void Join(NodeConnection node)
    {
        lock (_lock)
        {
            var cause = Status != MessageQueueTransactionStatus.Pending ? "the transaction is not pending; call Begin first"
                : (_work.Node ??= node) != node ? "a transaction works through one node; give its queues the same NodeConnection"
                : null;
            if (cause is not null)
            {
                throw new MessageQueueException(MessageQueueErrorCode.TransactionUsage, cause);
            }
        }
    }

    internal void Add(NodeConnection node, Message message, Envelope envelope)
    {
        lock (_lock)
        {
            Join(node);
            message.TakeIdFrom(_work.Ids, _work.Envelopes.Count);
            _work.Envelopes.Add(envelope);
        }
    }

    internal void Add(NodeConnection node, List<Delivery> taken)
    {
        lock (_lock)
        {
            Join(node);
            _work.Taken.Add(taken);
            node.Leases.Keep(taken);
        }
    }

    protected virtual void Dispose(bool disposing)
    {
        if (Status == MessageQueueTransactionStatus.Pending && disposing)
        {
            Abort();
        }
        else if (Status == MessageQueueTransactionStatus.Pending)
        {
            var work = End();
            _ = Task.Run(() => work.GiveBackAsync(Settle.Release, null));
        }

        _isDisposed = true;
    }

    private Work End()
    {
        lock (_lock)
        {
            if (Status != MessageQueueTransactionStatus.Pending)
            {
                throw new InvalidOperationException("the transaction is not pending; call Begin first");
            }

            Status = MessageQueueTransactionStatus.Aborted;
            return _work;
        }
    }

    private sealed class Work
    {
        public NodeConnection? Node { get; set; }

        public TransactionIds Ids { get; } = new();

        public List<Envelope> Envelopes { get; } = [];

        public List<List<Delivery>> Taken { get; } = [];

        public List<Settle> Others { get; } = [];

        public List<Settle> Settles(string? verdict, string? error) =>
            [.. Taken.SelectMany(taken => taken).Select(one => new Settle(one.Lease!, verdict, error))];

        public void StopRenewing() => Taken.ForEach(taken => Node?.Leases.Drop(taken));

        public async Task GiveBackAsync(string verdict, string? error)
        {
            StopRenewing();
            try
            {
                if (Node is not null && Taken.Count > 0)
                {
                    await Node.Commits.SettleAsync(Settles(verdict, error)).ConfigureAwait(false);
                }
            }
            catch (MessageQueueException)
            {
                // The messages return by themselves when their leases end.
            }
        }
    }
}
