using System.Text.Json;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>
/// The rows of an outbox. SQL Server, PostgreSQL and SQLite share neither an identity column nor a type for
/// long values, so rows are numbered by the clock, and a message's JSON is cut into parts.
/// </summary>
internal sealed class OutboxTable(string name)
{
    private const int PartLength = 7000;
    private const int DestinationLength = 400;
    private const int ErrorLength = 500;

    /// <summary>Also bounds the parameters of a statement, of which older SQLite takes 999.</summary>
    private const int PageRows = 256;

    /// <summary>Escapes all that is not ASCII.</summary>
    private static readonly JsonSerializerOptions Json = new(WireJson.Options) { Encoder = null };

    private readonly object _lock = new();
    private long _lastNumber;

    /// <summary>How far past the first row a page reaches. It stands in for TOP and LIMIT, which the databases do not share.</summary>
    private long _pageTicks = TimeSpan.TicksPerSecond;

    public string Name { get; } = ProgramDatabase.CheckedTableName(name);

    public void Prepare(Sql sql)
    {
        sql.EnsureTable(Name, $"""
            transaction_id varchar(32) NOT NULL, sequence_number bigint NOT NULL, part int NOT NULL, has_known_id int NOT NULL,
            destination varchar({DestinationLength}) NOT NULL, content varchar({PartLength}) NOT NULL,
            held_by varchar(32) NOT NULL, last_error varchar({ErrorLength}) NOT NULL,
            PRIMARY KEY (transaction_id, sequence_number), UNIQUE (held_by, sequence_number, transaction_id)
            """);

        // New rows go behind the old ones, even if the clock has been set back.
        _lastNumber = sql.Number($"SELECT MAX(sequence_number) FROM {Name}");
    }

    public void Insert(Sql sql, string transactionId, Envelope envelope, bool hasKnownId)
    {
        var (json, destination) = (JsonSerializer.Serialize(envelope, Json), Sql.Ascii(envelope.To!, DestinationLength));
        for (var (part, at) = (0, 0); at < json.Length; part++, at += PartLength)
        {
            sql.Execute(
                $"INSERT INTO {Name} (transaction_id, sequence_number, part, has_known_id, destination, content, held_by, last_error) "
                + "VALUES (@p0, @p1, @p2, @p3, @p4, @p5, '', '')",
                transactionId, NextNumber(), part, hasKnownId ? 1 : 0, destination, json.Substring(at, Math.Min(PartLength, json.Length - at)));
        }
    }

    public bool HasReady(Sql sql) => sql.Number($"SELECT MIN(sequence_number) FROM {Name} WHERE held_by = ''") != 0;

    public long CountMessages(Sql sql) => sql.Number($"SELECT COUNT(*) FROM {Name} WHERE part = 0");

    /// <summary>The oldest transactions that are not held.</summary>
    public List<StoredTransaction> ReadReady(Sql sql)
    {
        var page = sql.Query(
            row => (Id: row.GetString(0), Number: row.GetInt64(1)),
            $"SELECT transaction_id, sequence_number FROM {Name} WHERE held_by = '' "
            + $"AND sequence_number <= (SELECT MIN(sequence_number) FROM {Name} WHERE held_by = '') + @p0 ORDER BY sequence_number",
            _pageTicks).Take(PageRows).ToList();
        _pageTicks = page.Count == PageRows ? 2 * (page.Last().Number - page[0].Number + 1) : Math.Min(2 * _pageTicks, TimeSpan.TicksPerHour);

        // A transaction that the page shows has committed, so a second read gets all of its rows.
        return Read(sql, [.. page.Select(row => row.Id).Distinct()]);
    }

    public List<StoredTransaction> Read(Sql sql, List<string> ids) => ids.Count == 0 ? [] :
    [
        .. sql.Query(
            row => new StoredPart(row.GetString(0), row.GetInt64(1), row.GetInt32(2) == 0, row.GetInt32(3) != 0, row.GetString(4), row.GetString(5)),
            $"SELECT transaction_id, sequence_number, part, has_known_id, destination, content FROM {Name} "
            + $"WHERE transaction_id IN ({Sql.List(0, ids.Count)}) ORDER BY sequence_number",
            [.. ids]).GroupBy(part => part.TransactionId).Select(parts => new StoredTransaction([.. parts])),
    ];

    public void Delete(Sql sql, IReadOnlyList<string> ids)
    {
        for (var at = 0; at < ids.Count; at += PageRows)
        {
            object[] page = [.. ids.Skip(at).Take(PageRows)];
            sql.Execute($"DELETE FROM {Name} WHERE transaction_id IN ({Sql.List(0, page.Length)})", page);
        }
    }

    /// <summary>A transaction that the node has refused holds itself.</summary>
    public void HoldRefused(Sql sql, string id, string error) => sql.Execute(
        $"UPDATE {Name} SET held_by = @p0, last_error = @p1 WHERE transaction_id = @p0 AND (held_by <> @p0 OR last_error <> @p1)",
        id, Sql.Ascii(error, ErrorLength));

    public void HoldBehind(Sql sql, string refusedId, List<string> ids) =>
        sql.Execute($"UPDATE {Name} SET held_by = @p0 WHERE transaction_id IN ({Sql.List(1, ids.Count)})", [refusedId, .. ids]);

    /// <summary>Frees the rows whose refused transaction has since been sent, or deleted by hand.</summary>
    public void ReleaseHeld(Sql sql) =>
        sql.Execute($"UPDATE {Name} SET held_by = '' WHERE held_by > '' AND held_by NOT IN (SELECT transaction_id FROM {Name} WHERE held_by > '')");

    public List<Hold> ReadHolds(Sql sql) =>
    [
        .. sql.Query(
            row => new Hold(row.GetString(0), row.GetString(1), row.GetInt64(2), row.GetString(3)),
            $"SELECT destination, held_by, MIN(sequence_number), MAX(last_error) FROM {Name} WHERE held_by > '' "
            + "GROUP BY destination, held_by ORDER BY MIN(sequence_number)"),
    ];

    private long NextNumber()
    {
        lock (_lock)
        {
            return _lastNumber = Math.Max(_lastNumber + 1, DateTime.UtcNow.Ticks);
        }
    }
}

/// <summary>Messages to a destination wait, from this row number on, for a transaction that the node has refused.</summary>
internal sealed class Hold(string destination, string refusedId, long firstNumber, string error)
{
    public string RefusedId => refusedId;

    /// <summary>Empty if the refused transaction itself has no message for this destination.</summary>
    public string Error => error;

    public bool Stops(StoredTransaction transaction) =>
        firstNumber < transaction.Number && transaction.Destinations.Contains(destination, StringComparer.OrdinalIgnoreCase);

    public override string ToString() => $"messages to {destination} wait for the transaction {refusedId}{(error == "" ? "" : $", which was refused: {error}")}";
}
