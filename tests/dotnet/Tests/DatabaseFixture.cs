using System.Collections.Concurrent;
using System.Data.Common;
using System.Globalization;
using System.Transactions;

namespace Tests;

/// <summary>A program's database with a table of orders: SQLite, or the PostgreSQL that <c>WAYPOST_POSTGRES</c> gives libpq's settings for.</summary>
public abstract class DatabaseFixture : Fixture
{
    protected const MessageQueueTransactionType Automatic = MessageQueueTransactionType.Automatic;

    private readonly List<Outbox> _outboxes = [];
    private readonly Func<DbConnection> _connect;

    protected DatabaseFixture()
    {
        _connect = () => Sqlite.Connect($"{Folder}/program.db");
#if NET
        if (Environment.GetEnvironmentVariable("WAYPOST_POSTGRES") is { } server)
        {
            var schema = $"test_{Guid.NewGuid():N}";
            _connect = () => new Postgres.Connection { ConnectionString = $"{server} options=-csearch_path={schema}" };
            Execute($"CREATE SCHEMA {schema}");
        }
#endif
        Database = new(_connect);
        Execute("CREATE TABLE orders (number int)");
    }

    protected ProgramDatabase Database { get; }

    protected ConcurrentQueue<string> Log { get; } = [];

    public override void Dispose()
    {
        (Outbox.Default, Inbox.Default) = (null, null);
        _outboxes.ForEach(outbox => outbox.Dispose());
        base.Dispose();
        GC.SuppressFinalize(this);
    }

    protected static IEnumerable<object> Bodies(MessageQueue queue) => queue.GetAllMessages().Select(message => message.Body);

    protected static void InScope(bool commits, Action work)
    {
        using var scope = new TransactionScope();
        work();
        if (commits)
        {
            scope.Complete();
        }
    }

    protected Outbox NewOutbox(bool relay = true, NodeConnection? node = null)
    {
        _outboxes.Add(new(Database, node, relay: relay) { Log = Log.Enqueue });
        return _outboxes.Last();
    }

    protected void InTransaction(bool commits, Action<DbTransaction> work)
    {
        using var connection = _connect();
        connection.Open();
        using var transaction = connection.BeginTransaction();
        work(transaction);
        if (commits)
        {
            transaction.Commit();
        }
    }

    protected List<long> Execute(string statement)
    {
        using var connection = _connect();
        connection.Open();
        return connection.Numbers(statement);
    }
}

internal static class Statements
{
    /// <summary>Runs a statement, and returns the first column of its rows.</summary>
    public static List<long> Numbers(this DbConnection connection, string statement)
    {
        using var command = connection.CreateCommand();
        command.CommandText = statement;
        using var reader = command.ExecuteReader();
        var numbers = new List<long>();
        while (reader.Read())
        {
            numbers.Add(Convert.ToInt64(reader.GetValue(0), CultureInfo.InvariantCulture));
        }

        return numbers;
    }
}
