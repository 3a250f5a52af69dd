using System.Data.Common;
using System.Text.RegularExpressions;
using System.Transactions;

namespace Waypost.Messaging;

/// <summary>The program's own database, in which an <see cref="Outbox"/> or <see cref="Inbox"/> keeps its table.</summary>
/// <param name="create">Makes a connection that is not open yet.</param>
public sealed class ProgramDatabase(Func<DbConnection> create)
{
    private static readonly Regex TableName = new(@"\A([A-Za-z_][A-Za-z0-9_]*\.)?[A-Za-z_][A-Za-z0-9_]{0,49}\z");

    private readonly Lazy<bool> _hasOneWriter = new(() =>
    {
        using var connection = create();
        return connection.GetType().Name.StartsWith("sqlite", StringComparison.OrdinalIgnoreCase);
    }, LazyThreadSafetyMode.PublicationOnly);

    /// <summary>
    /// An open connection that has joined the current <see cref="TransactionScope"/>, and that the outbox
    /// and inbox then use too. The end of the scope closes it, so do not dispose it.
    /// </summary>
    public DbConnection ScopeConnection =>
        (ScopeWork.Current ?? throw new InvalidOperationException("ScopeConnection can be used only inside a TransactionScope"))
        .Share(this, Enlist);

    /// <summary>SQLite, where a transaction locks the whole database against other writers.</summary>
    internal bool HasOneWriter => _hasOneWriter.Value;

    /// <summary>Table names cannot be parameters, so only plain ones are let into statements.</summary>
    internal static string CheckedTableName(string table) => TableName.IsMatch(table)
        ? table
        : throw new ArgumentException($"\"{table}\" is no table name; use up to 50 letters, digits and _, after a schema and a dot if need be");

    /// <summary>A connection outside any transaction, which the caller disposes.</summary>
    internal DbConnection Open()
    {
        using var outside = new TransactionScope(TransactionScopeOption.Suppress);
        return Connect(connection => connection.Open());
    }

    /// <summary>Runs statements in the scope's transaction.</summary>
    internal T InScope<T>(ScopeWork scope, Func<Sql, T> work)
    {
        // A server's pool gives a closed connection to the scope's next user, which avoids a distributed
        // transaction. SQLite has no such pool, and a second connection would wait for the first one's lock.
        if (HasOneWriter || scope.Shares(this))
        {
            return work(new(scope.Share(this, Enlist)));
        }

        using var connection = Enlist();
        return work(new(connection));
    }

    private DbConnection Enlist()
    {
        // Enlisting by hand also covers a connection string with Enlist=false, whose rows would outlast a rollback.
        // Server providers accept it after enlisting by themselves; SQLite's do not.
        var ambient = Transaction.Current;
        return Connect(connection =>
        {
            using (HasOneWriter ? new TransactionScope(TransactionScopeOption.Suppress) : null)
            {
                connection.Open();
            }

            try
            {
                connection.EnlistTransaction(ambient);
            }
            catch (DbException cause) when (HasOneWriter)
            {
                throw new MessageQueueException(
                    MessageQueueErrorCode.TransactionEnlist,
                    $"{cause.Message}; SQLite has one writer, so a program that writes in the same scope must use Database.ScopeConnection of its outbox or inbox",
                    cause);
            }
        });
    }

    private DbConnection Connect(Action<DbConnection> open)
    {
        var connection = create();
        try
        {
            open(connection);
            return connection;
        }
        catch
        {
            connection.Dispose();
            throw;
        }
    }
}
