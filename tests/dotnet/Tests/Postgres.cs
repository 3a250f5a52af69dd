// Just enough of an ADO.NET provider on libpq to run the outbox's SQL on PostgreSQL. The usual one is a package.
#if NET
using System.Collections.Concurrent;
using System.Data;
using System.Data.Common;
using System.Globalization;
using System.Runtime.InteropServices;
using System.Text.RegularExpressions;
using System.Transactions;
using Mono.Data.Sqlite;

namespace Tests.Postgres;

#pragma warning disable CS8764, CS8765 // The base classes' setters take null.
internal sealed class Connection : DbConnection, IEnlistmentNotification
{
    private const int FatalError = 7, SmallInteger = 21, Integer = 23, BigInteger = 20, Text = 25;

    /// <summary>By transaction. As in a real provider's pool, its next connection goes on where a closed one has left off.</summary>
    private static readonly ConcurrentDictionary<Transaction, Connection> Enlisted = [];

    private Connection? _earlier;
    private nint _handle;
    private bool _isEnlisted;
    private bool _isClosed;

    public override string ConnectionString { get; set; } = "";

    public override string Database => "";

    public override string DataSource => "";

    public override string ServerVersion => "";

    public override ConnectionState State => _handle == 0 ? ConnectionState.Closed : ConnectionState.Open;

    private nint Handle => (_earlier ?? this)._handle;

    public override void ChangeDatabase(string databaseName) => throw new NotSupportedException();

    public override void Open() => _handle = PQconnectdb(ConnectionString);

    /// <summary>As with the real providers, a connection that is enlisted lasts until its transaction ends.</summary>
    public override void Close()
    {
        _isClosed = true;
        if (!_isEnlisted)
        {
            PQfinish(Interlocked.Exchange(ref _handle, 0));
        }
    }

    public override void EnlistTransaction(Transaction? transaction)
    {
        var first = Enlisted.GetOrAdd(transaction!, this);
        if (first != this)
        {
            _earlier = first._isClosed ? first : throw new NotSupportedException("two open connections would need a distributed transaction");
            return;
        }

        Run("BEGIN ISOLATION LEVEL SERIALIZABLE");
        _isEnlisted = true;
        transaction!.EnlistVolatile(this, EnlistmentOptions.None);
    }

    public void Prepare(PreparingEnlistment preparingEnlistment) => preparingEnlistment.Prepared();

    public void Commit(Enlistment enlistment) => End("COMMIT", enlistment);

    public void Rollback(Enlistment enlistment) => End("ROLLBACK", enlistment);

    public void InDoubt(Enlistment enlistment) => Rollback(enlistment);

    /// <summary>Parameters have the types that Npgsql gives them.</summary>
    public (DataTable Rows, int Changed) Run(string statement, params object[] values)
    {
        var result = PQexecParams(
            Handle,
            Regex.Replace(statement, @"@p(\d+)", match => $"${int.Parse(match.Groups[1].Value, CultureInfo.InvariantCulture) + 1}"),
            values.Length,
            [.. values.Select(value => value switch { int => Integer, long => BigInteger, _ => Text })],
            [.. values.Select(value => Convert.ToString(value, CultureInfo.InvariantCulture)!)],
            0, 0, 0);
        try
        {
            return PQresultStatus(result) == FatalError
                ? throw new Failure(Marshal.PtrToStringUTF8(PQerrorMessage(Handle))!)
                : (Rows(result), int.TryParse(Marshal.PtrToStringUTF8(PQcmdTuples(result)), out var changed) ? changed : -1);
        }
        finally
        {
            PQclear(result);
        }
    }

    protected override DbTransaction BeginDbTransaction(System.Data.IsolationLevel isolationLevel)
    {
        Run("BEGIN");
        return new OwnTransaction(this);
    }

    protected override DbCommand CreateDbCommand() => new Command(this);

    protected override void Dispose(bool disposing)
    {
        Close();
        base.Dispose(disposing);
    }

    private static DataTable Rows(nint result)
    {
        var (table, columns) = (new DataTable(), Enumerable.Range(0, PQnfields(result)).ToList());
        columns.ForEach(column => table.Columns.Add(
            null, PQftype(result, column) switch { SmallInteger or Integer => typeof(int), BigInteger => typeof(long), _ => typeof(string) }));
        for (var row = 0; row < PQntuples(result); row++)
        {
            table.Rows.Add([.. columns.Select(column => PQgetisnull(result, row, column) == 1 ? null : Marshal.PtrToStringUTF8(PQgetvalue(result, row, column)))]);
        }

        return table;
    }

    private void End(string statement, Enlistment enlistment)
    {
        Run(statement);
        _isEnlisted = false;
        if (_isClosed)
        {
            Close();
        }

        enlistment.Done();
    }

#pragma warning disable CA2101 // On Unix, strings are passed as UTF-8.
    private const string Library = "libpq.so.5";
    [DllImport(Library)] private static extern nint PQconnectdb(string settings);
    [DllImport(Library)] private static extern void PQfinish(nint connection);
    [DllImport(Library)] private static extern nint PQerrorMessage(nint connection);
    [DllImport(Library)] private static extern nint PQexecParams(nint connection, string statement, int count, int[] types, string[] values, nint lengths, nint formats, int format);
    [DllImport(Library)] private static extern int PQresultStatus(nint result);
    [DllImport(Library)] private static extern nint PQcmdTuples(nint result);
    [DllImport(Library)] private static extern int PQntuples(nint result);
    [DllImport(Library)] private static extern int PQnfields(nint result);
    [DllImport(Library)] private static extern int PQftype(nint result, int column);
    [DllImport(Library)] private static extern int PQgetisnull(nint result, int row, int column);
    [DllImport(Library)] private static extern nint PQgetvalue(nint result, int row, int column);
    [DllImport(Library)] private static extern void PQclear(nint result);

    private sealed class Failure(string message) : DbException(message);

    private sealed class OwnTransaction(Connection connection) : DbTransaction
    {
        public override System.Data.IsolationLevel IsolationLevel => System.Data.IsolationLevel.ReadCommitted;

        protected override DbConnection DbConnection => connection;

        public override void Commit() => connection.Run("COMMIT");

        public override void Rollback() => connection.Run("ROLLBACK");
    }

    /// <summary>It borrows the classes that hold parameters from the provider for SQLite.</summary>
    private sealed class Command(Connection connection) : DbCommand
    {
        public override string CommandText { get; set; } = "";

        public override int CommandTimeout { get; set; }

        public override CommandType CommandType { get; set; }

        public override bool DesignTimeVisible { get; set; }

        public override UpdateRowSource UpdatedRowSource { get; set; }

        protected override DbConnection DbConnection { get; set; } = connection;

        protected override DbParameterCollection DbParameterCollection { get; } = new SqliteCommand().Parameters;

        protected override DbTransaction? DbTransaction { get; set; }

        public override void Cancel() => throw new NotSupportedException();

        public override void Prepare() => throw new NotSupportedException();

        public override int ExecuteNonQuery() => Run().Changed;

        public override object? ExecuteScalar() => Run().Rows.Select().FirstOrDefault()?[0];

        protected override DbParameter CreateDbParameter() => new SqliteParameter();

        protected override DbDataReader ExecuteDbDataReader(CommandBehavior behavior) => Run().Rows.CreateDataReader();

        private (DataTable Rows, int Changed) Run() =>
            ((Connection)DbConnection).Run(CommandText, [.. Parameters.Cast<DbParameter>().Select(parameter => parameter.Value!)]);
    }
}
#endif
