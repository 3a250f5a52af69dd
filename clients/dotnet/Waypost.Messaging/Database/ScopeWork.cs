using System.Collections.Concurrent;
using System.Data.Common;
using System.Transactions;
using Waypost.ServiceModel;

namespace Waypost.Messaging;

/// <summary>
/// The sends and receives of one ambient transaction. A node takes no part in a two-phase commit, so sends go
/// through the outbox, and received messages are settled once the transaction has committed.
/// </summary>
internal sealed class ScopeWork
{
    /// <summary>The transaction's event keeps its work alive, so one that is abandoned gives its messages back when it is collected.</summary>
    private static readonly ConcurrentDictionary<string, WeakReference<ScopeWork>> Open = new();

    private readonly Transaction _ambient;
    private readonly object _lock = new();
    private readonly List<MessageQueueTransaction> _receives = [];
    private readonly Dictionary<ProgramDatabase, DbConnection> _connections = [];

    /// <summary>The inbox's ids of the messages that this transaction has recorded.</summary>
    private readonly HashSet<string> _recorded = [];
    private readonly OutboxSends _sends = new();
    private volatile Outbox? _outbox;
    private bool _hasEnded;

    private ScopeWork(Transaction ambient) => _ambient = ambient;

    /// <summary>Null outside a <see cref="TransactionScope"/>.</summary>
    public static ScopeWork? Current
    {
        get
        {
            if (Transaction.Current is not { } ambient)
            {
                return null;
            }

            if (ambient.TransactionInformation.Status != TransactionStatus.Active)
            {
                throw HasEnded();
            }

            var (id, work) = (ambient.TransactionInformation.LocalIdentifier, new ScopeWork(ambient));
            var mine = new WeakReference<ScopeWork>(work);
            if (Open.GetOrAdd(id, mine) is var known && known != mine && known.TryGetTarget(out var earlier))
            {
                return earlier;
            }

            // The event follows the commit of every resource. An enlistment might be told before the database.
            ambient.TransactionCompleted += (_, ended) =>
            {
                Open.TryRemove(id, out var _);
                work.End(ended.Transaction!.TransactionInformation.Status == TransactionStatus.Committed);
            };
            return work;
        }
    }

    /// <summary>Sends inside the ambient transaction. False if there is none, and nothing was sent.</summary>
    public static bool TrySend(MessageQueue queue, object obj)
    {
        if (OperationContext.TransactionOfScope(queue.Node) is { } operations)
        {
            queue.Send(obj, operations);
            return true;
        }

        var work = Current;
        work?.Send(queue, obj);
        return work is not null;
    }

    /// <summary>Receives inside the ambient transaction, or without any if there is none.</summary>
    public static Message Receive(NodeConnection node, Func<MessageQueueTransaction?, Message> receive) =>
        OperationContext.TransactionOfScope(node) is { } operations ? receive(operations)
        : Current is { } work ? work.Receive(receive)
        : receive(null);

    /// <summary>False if the inbox has a record of the message already.</summary>
    public bool TryRecord(Inbox inbox, Message message)
    {
        Inbox.RefuseDirtyReads(_ambient.IsolationLevel == IsolationLevel.ReadUncommitted);

        // After a repeat the scope waits for the next message, and must not hold the database's only lock meanwhile.
        if (inbox.Database.HasOneWriter && !Shares(inbox.Database) && inbox.HasCommitted(message))
        {
            return false;
        }

        lock (_sends)
        {
            var isNew = inbox.Database.InScope(this, sql => inbox.TryAdd(sql, message));
            if (isNew)
            {
                _recorded.Add(Inbox.IdOf(message));
            }

            return isNew;
        }
    }

    public bool Shares(ProgramDatabase database)
    {
        lock (_lock)
        {
            return _connections.ContainsKey(database);
        }
    }

    /// <summary>The connection that stays open until the transaction ends.</summary>
    public DbConnection Share(ProgramDatabase database, Func<DbConnection> open)
    {
        lock (_lock)
        {
            if (_connections.TryGetValue(database, out var shared) && !_hasEnded)
            {
                return shared;
            }
        }

        // Not under the lock: enlisting waits for a transaction that is ending, whose event takes the lock.
        var connection = open();
        Keep(connection, () => _connections[database] = connection);
        return connection;
    }

    private static MessageQueueException HasEnded() =>
        new(MessageQueueErrorCode.TransactionEnlist, "the transaction of the TransactionScope has ended, as it does when its time is up");

    private void Send(MessageQueue queue, object obj)
    {
        var outbox = _outbox ??= Outbox.Default ?? throw new MessageQueueException(
            MessageQueueErrorCode.TransactionUsage,
            "a send inside a TransactionScope needs an outbox in the scope's database; add "
            + "<add key=\"Waypost.Outbox\" value=\"NAME\" /> to appSettings, where NAME is that of its connection string, or set Outbox.Default. "
            + "To send even if the scope rolls back, use TransactionScopeOption.Suppress");

        // This lock orders the statements of threads that share the transaction. Its end never takes it.
        lock (_sends)
        {
            var write = outbox.Accept(_sends, queue, obj);
            try
            {
                outbox.Database.InScope(this, sql =>
                {
                    write(sql);
                    return true;
                });
            }
            catch (Exception error)
            {
                // A part of the message may have been written, so the scope must not commit.
                _ambient.Rollback(error);
                throw;
            }
        }
    }

    private Message Receive(Func<MessageQueueTransaction?, Message> receive)
    {
        var inbox = Inbox.Default;
        while (true)
        {
            var transaction = MessageQueueTransaction.Begun();
            var message = receive(transaction);
            Keep(transaction, () => _receives.Add(transaction));
            if (inbox is null || TryRecordOrRollBack(inbox, message))
            {
                return message;
            }

            // What an earlier transaction has handled goes now. What this one has recorded may yet be rolled back.
            if (!_recorded.Contains(Inbox.IdOf(message)))
            {
                Settle(transaction, isHandled: true);
            }
        }
    }

    /// <summary>The program never sees a message whose record failed, so a commit must not settle it.</summary>
    private bool TryRecordOrRollBack(Inbox inbox, Message message)
    {
        try
        {
            return TryRecord(inbox, message);
        }
        catch (Exception error)
        {
            _ambient.Rollback(error);
            throw;
        }
    }

    /// <summary>Notes what the end of the transaction must finish, or disposes it if that has passed.</summary>
    private void Keep(IDisposable resource, Action note)
    {
        lock (_lock)
        {
            if (!_hasEnded)
            {
                note();
                return;
            }
        }

        resource.Dispose();
        throw HasEnded();
    }

    private void End(bool isCommitted)
    {
        lock (_lock)
        {
            _hasEnded = true;
        }

        _receives.ForEach(transaction => Settle(transaction, isCommitted));
        _connections.Values.ToList().ForEach(connection => connection.Dispose());
        _outbox?.Wake();
    }

    private static void Settle(MessageQueueTransaction transaction, bool isHandled)
    {
        try
        {
            lock (transaction)
            {
                using (transaction)
                {
                    if (isHandled && transaction.Status == MessageQueueTransactionStatus.Pending)
                    {
                        transaction.Commit();
                    }
                }
            }
        }
        catch (MessageQueueException error)
        {
            // The database has committed, so an exception would tell the program a falsehood.
            Background.Log($"a message that a TransactionScope has handled may be delivered again: {error.Message}");
        }
    }
}
