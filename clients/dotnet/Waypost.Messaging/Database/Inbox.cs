using System.Collections.Concurrent;
using System.Data.Common;
using System.Diagnostics;
using Waypost.Messaging.Wire;
using Waypost.ServiceModel;
using static Waypost.Messaging.MessageQueue;

namespace Waypost.Messaging;

/// <summary>
/// Records, in the database transaction that handles a message, that it was handled. A message that is
/// delivered again, after a crash between that commit and its settling, is then known. Threads can share it.
/// </summary>
public sealed class Inbox
{
    private static readonly TimeSpan CleanUpPause = TimeSpan.FromHours(1);

    private readonly string _table;

    /// <summary>By the node and the path that a message was received with.</summary>
    private readonly ConcurrentDictionary<(NodeConnection Node, string Path), Source> _sources = new();
    private readonly Stopwatch _sinceCleanUp = new();

    /// <summary>Creates the table if it is missing, so call it outside a transaction on SQLite.</summary>
    public Inbox(ProgramDatabase database, string table = "waypost_inbox")
    {
        (Database, _table) = (database, ProgramDatabase.CheckedTableName(table));
        using var connection = database.Open();
        new Sql(connection).EnsureTable(_table, """
            message_id varchar(64) NOT NULL, queue_name varchar(800) NOT NULL, node_name varchar(255) NOT NULL, handled_at bigint NOT NULL,
            PRIMARY KEY (message_id, queue_name), UNIQUE (handled_at, message_id, queue_name)
            """);
    }

    /// <summary>
    /// The inbox of <c>Automatic</c> receives and of operations inside a <c>TransactionScope</c>, which then pass over what
    /// was handled before. Unless it is set, it is the one that <c>Waypost.Inbox</c> names in the program's appSettings.
    /// </summary>
    public static Inbox? Default { get => DatabaseSettings.Inbox.Value; set => DatabaseSettings.Inbox.Value = value; }

    public ProgramDatabase Database { get; }

    /// <summary>How long a record is kept at least.</summary>
    public TimeSpan Retention
    {
        get;
        set => field = value >= TimeSpan.Zero ? value : throw new ArgumentOutOfRangeException(nameof(value), "a retention cannot be negative");
    } = TimeSpan.FromDays(30);

    /// <summary>False if an earlier transaction has handled the message. Then do nothing but settle it.</summary>
    public bool TryAdd(DbTransaction transaction, Message message)
    {
        RefuseDirtyReads(transaction.IsolationLevel == System.Data.IsolationLevel.ReadUncommitted);
        OperationContext.Current?.UseInbox();
        return TryAdd(Sql.In(transaction), message);
    }

    /// <summary>
    /// Deletes old records of the queues that this inbox has seen, and returns their number. It also runs by itself every hour.
    /// The age counts back from the oldest message still in the queue, which may be one that was handled and never settled.
    /// </summary>
    public int CleanUp()
    {
        using var connection = Database.Open();
        return _sources.Values.Sum(source => new Sql(connection).Execute(
            $"DELETE FROM {_table} WHERE handled_at < @p0 AND queue_name = @p1 AND node_name = @p2",
            source.OldestUnsettled().Ticks - Retention.Ticks, source.QueueName, source.NodeName));
    }

    /// <summary>What stays the same when the message is delivered again, or an outbox sends it again.</summary>
    internal static string IdOf(Message message) =>
        message.IdempotencyKey is { } key && StoredTransaction.IsOutboxKey(key) ? key : message.Delivery.Id;

    /// <summary>A record that is read before its commit may yet be rolled back, and its message would be lost.</summary>
    internal static void RefuseDirtyReads(bool readsUncommitted)
    {
        if (readsUncommitted)
        {
            throw new InvalidOperationException("an inbox cannot work at the isolation level ReadUncommitted; use ReadCommitted or a higher one");
        }
    }

    internal bool TryAdd(Sql sql, Message message)
    {
        var source = SourceOf(message);
        CleanUpIfDue();

        // Inserting a known key would end the whole transaction in PostgreSQL. If two transactions
        // both find no record, the key lets only one of them commit.
        if (Has(sql, message))
        {
            return false;
        }

        sql.Execute(
            $"INSERT INTO {_table} (message_id, queue_name, node_name, handled_at) VALUES (@p0, @p1, @p2, @p3)",
            IdOf(message), source.QueueName, source.NodeName, DateTime.UtcNow.Ticks);
        return true;
    }

    /// <summary>Looks outside any transaction.</summary>
    internal bool HasCommitted(Message message)
    {
        using var connection = Database.Open();
        return Has(new(connection), message);
    }

    private bool Has(Sql sql, Message message) =>
        sql.Number($"SELECT COUNT(*) FROM {_table} WHERE message_id = @p0 AND queue_name = @p1", IdOf(message), SourceOf(message).QueueName) > 0;

    private Source SourceOf(Message message) => _sources.GetOrAdd(message.Origin, origin => new(origin.Node, origin.Path));

    private void CleanUpIfDue()
    {
        lock (_sinceCleanUp)
        {
            if (_sinceCleanUp.IsRunning && _sinceCleanUp.Elapsed < CleanUpPause)
            {
                return;
            }

            _sinceCleanUp.Restart();
        }

        Background.Start($"Waypost clean-up of {_table}", () =>
        {
            try
            {
                CleanUp();
            }
            catch (Exception error)
            {
                Background.Log($"inbox {_table}: old records stay for now: {error.Message}");
            }
        });
    }

    /// <summary>A queue as the node names it, so that its spellings and subqueues share their records.</summary>
    private sealed class Source(NodeConnection node, string path)
    {
        private readonly Place _place = Wait(Place.ReadAsync(node, path, default));

        public string NodeName { get; } = Wait(node.NameAsync());

        public string QueueName => Uri.EscapeDataString(_place.Queue);

        /// <summary>Now, if the queue is empty, deleted or on another machine.</summary>
        public DateTime OldestUnsettled()
        {
            var now = DateTime.UtcNow;
            var view = _place.IsHere && Wait(ExistsAsync(_place.Queue, node)) ? Wait(node.GetAsync<QueueView>(_place.Resource, default)) : new();
            return view.Subqueues.Where(subqueue => subqueue.Name != "journal").Append(view).Min(part => part.OldestAt?.ToUniversalTime() ?? now);
        }
    }
}
