using System.Data;
using System.Data.Common;

namespace Waypost.Messaging;

/// <summary>Runs statements on one connection. The values of a statement are its parameters <c>@p0</c>, <c>@p1</c> and so on.</summary>
internal sealed class Sql(DbConnection connection, DbTransaction? transaction = null)
{
    public static Sql In(DbTransaction transaction) =>
        new(transaction.Connection ?? throw new InvalidOperationException("the database transaction has ended"), transaction);

    /// <summary>The parameters for an <c>IN</c> list.</summary>
    public static string List(int first, int count) => string.Join(", ", Enumerable.Range(first, count).Select(index => $"@p{index}"));

    /// <summary>Text for a <c>varchar</c> column, which in SQL Server holds only one code page.</summary>
    public static string Ascii(string text, int longest) => new([.. text.Take(longest).Select(letter => letter is >= ' ' and <= '~' ? letter : '?')]);

    /// <summary>Returns how many rows it changed.</summary>
    public int Execute(string statement, params object[] values)
    {
        using var command = Command(statement, values);
        return command.ExecuteNonQuery();
    }

    /// <summary>Reads rows only as far as the caller enumerates them.</summary>
    public IEnumerable<T> Query<T>(Func<DbDataReader, T> read, string statement, params object[] values)
    {
        using var command = Command(statement, values);
        using var reader = command.ExecuteReader();
        while (reader.Read())
        {
            yield return read(reader);
        }
    }

    /// <summary>The first value of the first row, or 0 if there is none.</summary>
    public long Number(string statement, params object[] values)
    {
        using var command = Command(statement, values);
        return command.ExecuteScalar() is { } value and not DBNull ? Convert.ToInt64(value, System.Globalization.CultureInfo.InvariantCulture) : 0;
    }

    /// <summary>SQL Server has no <c>CREATE TABLE IF NOT EXISTS</c>. Looking first also lets a user without the right to create tables in.</summary>
    public void EnsureTable(string table, string columns)
    {
        if (Exists(table))
        {
            return;
        }

        try
        {
            Execute($"CREATE TABLE {table} ({columns})");
        }
        catch (DbException)
        {
            // Another program may have created it in the meantime.
            if (!Exists(table))
            {
                throw;
            }
        }
    }

    private bool Exists(string table)
    {
        try
        {
            Number($"SELECT 1 FROM {table} WHERE 1 = 0");
            return true;
        }
        catch (DbException)
        {
            return false;
        }
    }

    private DbCommand Command(string statement, object[] values)
    {
        var command = connection.CreateCommand();
        command.CommandText = statement;
        if (transaction is not null)
        {
            command.Transaction = transaction;
        }

        for (var index = 0; index < values.Length; index++)
        {
            var parameter = command.CreateParameter();
            (parameter.ParameterName, parameter.Value) = ($"@p{index}", values[index]);
            if (values[index] is string)
            {
                // SQL Server would otherwise convert the column to nvarchar, and plan anew for each length.
                (parameter.DbType, parameter.Size) = (DbType.AnsiString, 8000);
            }

            command.Parameters.Add(parameter);
        }

        return command;
    }
}
