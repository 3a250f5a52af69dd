using System.Data.Common;
using System.Diagnostics;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>
/// Sends messages if and only if a database transaction commits. They are written to a table in that
/// transaction, and a relay then gives each to the node exactly once. Threads can share it.
/// </summary>
public sealed class Outbox : IDisposable
{
    internal const string DefaultTable = "waypost_outbox";

    /// <summary>.NET Framework gives the handlers of a program's exit two seconds in all.</summary>
    private static readonly TimeSpan ExitFlush = TimeSpan.FromSeconds(1.5), ExitStop = TimeSpan.FromSeconds(0.3);

    private readonly OutboxTable _table;
    private readonly NodeConnection? _node;
    private readonly Relay? _relay;

    /// <summary>Creates the tables if they are missing, so call it outside a transaction on SQLite.</summary>
    /// <param name="database">Where the table is.</param>
    /// <param name="node">By default <see cref="NodeConnection.Default"/>.</param>
    /// <param name="table">A second table has this name with <c>_relay</c> after it.</param>
    /// <param name="relay">False leaves the relaying to another program.</param>
    public Outbox(ProgramDatabase database, NodeConnection? node = null, string table = DefaultTable, bool relay = true)
    {
        (Database, _node, _table) = (database, node, new(table));
        var markers = new MarkerQueue(_table.Name, Tell);
        using (var connection = database.Open())
        {
            _table.Prepare(new(connection));
            markers.Prepare(new(connection));
        }

        if (relay)
        {
            _relay = new(this, _table, markers);
            AppDomain.CurrentDomain.ProcessExit += FlushAtExit;
        }
    }

    /// <summary>
    /// The outbox of <c>Automatic</c> sends and of calls inside a <c>TransactionScope</c>. Unless it is set,
    /// it is the one that <c>Waypost.Outbox</c> names in the program's appSettings.
    /// </summary>
    public static Outbox? Default { get => DatabaseSettings.Outbox.Value; set => DatabaseSettings.Outbox.Value = value; }

    public ProgramDatabase Database { get; }

    public NodeConnection Node => _node ?? NodeConnection.Default;

    /// <summary>Is told why messages wait. By default it writes to standard error and to <see cref="Trace"/>.</summary>
    public Action<string> Log { get; set; } = Background.Log;

    /// <summary>Sends an object, or a <see cref="Message"/>, if the transaction commits. It does not need the node to run.</summary>
    public void Send(DbTransaction transaction, MessageQueue queue, object obj) => SendBatch(transaction, queue, [obj]);

    /// <summary>Like <see cref="Send"/>, for messages that the node then gets in one transaction.</summary>
    public void SendBatch(DbTransaction transaction, MessageQueue queue, IEnumerable<object> objects)
    {
        // A provider may reuse its DbTransaction object, so separate calls cannot be known to belong together.
        var (sends, sql) = (new OutboxSends(), Sql.In(transaction));
        foreach (var send in objects.Select(obj => Accept(sends, queue, obj)).ToList())
        {
            send(sql);
        }

        Wake();
    }

    /// <summary>How many messages the table holds, and why they wait.</summary>
    public OutboxStatus GetStatus()
    {
        using var connection = Database.Open();
        var sql = new Sql(connection);
        return new(_table.CountMessages(sql), [.. new[] { _relay?.Trouble }.OfType<string>(), .. _table.ReadHolds(sql).Select(hold => hold.ToString())]);
    }

    /// <summary>Waits until the node has every message that is not held. False if the time ran out.</summary>
    public bool Flush(TimeSpan timeout)
    {
        using var connection = Database.Open();
        for (var clock = Stopwatch.StartNew(); _table.HasReady(new(connection)); Thread.Sleep(10))
        {
            Wake();
            if (timeout != Timeout.InfiniteTimeSpan && clock.Elapsed >= timeout)
            {
                return false;
            }
        }

        return true;
    }

    /// <summary>Stops the relay. What it has not sent stays in the table.</summary>
    public void Dispose()
    {
        AppDomain.CurrentDomain.ProcessExit -= FlushAtExit;
        _relay?.Dispose();
    }

    /// <summary>Checks and serializes a message. The result writes its rows.</summary>
    internal Action<Sql> Accept(OutboxSends sends, MessageQueue queue, object obj)
    {
        if (queue.Node != Node)
        {
            throw new MessageQueueException(
                MessageQueueErrorCode.TransactionUsage, "an outbox sends through one node; give the queue and the outbox the same NodeConnection");
        }

        var message = queue.ToSend(obj);
        var envelope = message.Seal(queue.Path);
        sends.Add(message, envelope);
        return sql => _table.Insert(sql, sends.Id, envelope, hasKnownId: !message.IsHidden);
    }

    internal void Wake() => _relay?.Wake();

    internal void Tell(string line) => Log($"outbox {_table.Name}: {line}");

    /// <summary>A program that sends and ends at once would otherwise leave its messages until its next start.</summary>
    private void FlushAtExit(object? sender, EventArgs e)
    {
        try
        {
            Flush(ExitFlush);
            _relay?.Stop(ExitStop);
        }
        catch (Exception error)
        {
            Tell($"messages may be left for the next start: {error.Message}");
        }
    }
}

public sealed class OutboxStatus(long messages, IReadOnlyList<string> reasons)
{
    /// <summary>The messages in the table.</summary>
    public long Messages => messages;

    /// <summary>What stops this program's relay, and what the node has refused. Empty if all is well.</summary>
    public IReadOnlyList<string> Reasons => reasons;
}

/// <summary>Numbers the messages that one transaction writes to an outbox, and keeps them within what a node takes in one commit.</summary>
internal sealed class OutboxSends
{
    private const long MostBytes = 128 << 20;
    private const int MostMessages = 100_000;

    private readonly TransactionIds _ids = new();
    private long _bytes;
    private int _count;

    public string Id => _ids.Seed;

    public void Add(Message message, Envelope envelope)
    {
        var bytes = _bytes + envelope.BodyBase64!.Length;
        if (bytes > MostBytes || _count == MostMessages)
        {
            throw new MessageQueueException(
                MessageQueueErrorCode.InsufficientResources, $"a transaction can put {MostMessages} messages and {MostBytes >> 20} MiB in the outbox; split it");
        }

        message.TakeIdFrom(_ids, _count);
        (_bytes, _count) = (bytes, _count + 1);
    }
}
