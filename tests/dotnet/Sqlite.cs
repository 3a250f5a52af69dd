using System.Data.Common;
using Mono.Data.Sqlite;

namespace Tests;

/// <summary>SQLite through Mono's provider, for the tests and the benchmark.</summary>
internal static class Sqlite
{
    public const string Provider = "Mono.Data.Sqlite.SqliteFactory, Mono.Data.Sqlite";

    /// <summary>Call it once, before the first connection. Mono finds the native library by its own configuration, and .NET needs telling.</summary>
    public static void Load()
    {
#if NET
        System.Runtime.InteropServices.NativeLibrary.SetDllImportResolver(
            typeof(SqliteConnection).Assembly, (_, _, _) => System.Runtime.InteropServices.NativeLibrary.Load("libsqlite3.so.0"));
#endif
    }

    /// <summary>Every commit is synced.</summary>
    public static string ConnectionString(string path) => $"Data Source={path};Synchronous=Full;Journal Mode=Wal";

    public static DbConnection Connect(string path) => new SqliteConnection(ConnectionString(path));
}
